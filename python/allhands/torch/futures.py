"""The threads that complete futures. DDP waits on those, and never calls the backend meanwhile.

Completing a future runs its callbacks, which may wait for another future. So a thread that takes a task first sees to it
that another is free.
"""

import atexit
import os
import threading
from collections.abc import Callable

from .. import _native
from .._exit import close_teams

EXIT_TIMEOUT = 1.0


class Completer:
    def __init__(self) -> None:
        self._queue = _native.CompletionQueue()
        self._lock = threading.Lock()
        self._threads: list[threading.Thread] = []
        self._free_threads = 0

    def call_after(self, request: _native.Request, task: Callable[[], object]) -> bool:
        """Says whether one of the threads will run `task` when the call has ended."""
        if not self._threads:
            self._reserve(0)
        return request._notify(self._queue, task)

    def stop(self) -> None:
        """A thread that is inside torch while Python ends would abort the process."""
        for _ in self._threads:
            self._queue.put(None)
        for thread in self._threads:
            thread.join(EXIT_TIMEOUT)

    def _reserve(self, threads: int) -> None:
        with self._lock:
            self._free_threads -= threads
            if self._free_threads == 0:
                self._free_threads = 1
                self._threads.append(threading.Thread(target=self._run, name="allhands-futures", daemon=True))
                self._threads[-1].start()

    def _run(self) -> None:
        while task := self._queue.get():
            self._reserve(1)
            task()
            del task
            with self._lock:
                self._free_threads += 1


completer = Completer()
os.register_at_fork(after_in_child=lambda: Completer.__init__(completer))


@atexit.register
def _stop_after_last_call() -> None:
    close_teams()
    completer.stop()
