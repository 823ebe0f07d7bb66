"""A command that a test watches and signals while it runs."""

import contextlib
import os
import re
import subprocess
import time
from pathlib import Path

import pytest
from harness import end_session, environment, session_members
from needs import require_for


def until(condition, limit=30):
    deadline = time.monotonic() + limit
    while not (value := condition()):
        if time.monotonic() > deadline:
            pytest.fail(f"still waiting after {limit} s")
        time.sleep(0.01)
    return value


def while_stuck(commands):
    """Runs the commands once the stall has been reported, and then lets the job go on."""
    script = f'''"$@" >job.log 2>&1 &
        until grep -q "go on waiting" job.log; do sleep 0.1; done
        {commands}
        touch go; wait $!; status=$?; cat job.log; exit $status'''
    return ["sh", "-c", script, "sh"]


class Background(contextlib.AbstractContextManager):
    def __init__(self, *command, env=None, terminal=None):
        """With `terminal`, the descriptor of one, the command runs in its foreground."""
        require_for(command, env)
        command = [*(["setsid", "--ctty"] if terminal else []), *map(str, command)]
        with open("stdout", "w") as out, open("stderr", "w") as err:
            options = {"stdin": terminal or subprocess.DEVNULL, "stdout": out, "stderr": err, "start_new_session": not terminal}
            self.process = subprocess.Popen(command, env=environment(env), **options)

    def __exit__(self, *_):
        end_session(self.process)
        print(self.stdout()[-3000:], self.stderr()[-3000:])

    def stdout(self):
        return Path("stdout").read_text()

    def stderr(self):
        return Path("stderr").read_text()

    def signal_rank(self, rank, signal):
        for pid in session_members(self.process.pid):
            if re.search(rf"\0(ALLHANDS|OMPI_COMM_WORLD)_RANK={rank}\0", "\0" + Path(f"/proc/{pid}/environ").read_text(errors="replace")):
                return os.kill(pid, signal)
        pytest.fail(f"there is no rank {rank}")

    def exit_status(self):
        """It must leave no process behind."""
        status = self.process.wait(30)
        until(lambda: not list(session_members(self.process.pid)), limit=5)
        return status
