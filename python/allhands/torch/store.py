"""Joins a job through torch's store. Rank 0 gathers each round and publishes it, so the store's work grows only with the ranks.

A store may still have the keys of an earlier group of the same name, from before a restart. So all keys start with a
name that rank 0 makes up, and each other rank asks for that name with a token that it makes up.
"""

import json
import secrets
import time
from collections.abc import Iterator
from datetime import timedelta

from torch._C._distributed_c10d import PrefixStore, Store

from .. import _native
from ..errors import TimedOutError

SHORTEST_PAUSE = 0.001
LONGEST_PAUSE = 0.1
# The time that rank 0 has after its own timeout, to tell the others who is missing.
GRACE = 5.0


def join(store: Store, rank: int, size: int, timeout: timedelta) -> _native.Team:
    store = PrefixStore("allhands", store)
    seconds = timeout.total_seconds()
    name = _await_all_ranks(store, size, seconds) if rank == 0 else _ask_for_name(store, rank, seconds)
    rounds = 0

    def allgather(mine: bytes) -> bytes:
        nonlocal rounds
        rounds += 1
        key = f"{name}/{rounds}"
        if rank > 0:
            store.set(f"{key}/{rank}", mine)  # type: ignore[arg-type]
            return store.get(key)
        gathered = mine + b"".join(store.multi_get([f"{key}/{other}" for other in range(1, size)]) if size > 1 else [])
        store.set(key, gathered)  # type: ignore[arg-type]
        return gathered

    return _native.join_through(rank, size, allgather)


def _await_all_ranks(store: Store, size: int, timeout: float) -> str:
    name = secrets.token_hex(8)
    missing = list(range(1, size))
    for _ in _attempts(timeout):
        missing = [rank for rank in missing if not store.check([f"{name}/came/{rank}"])]
        if not missing:
            break
        for rank in missing:
            if store.check([f"token/{rank}"]):
                store.set(f"name/{store.get(f'token/{rank}').decode()}", name)
    store.set(f"{name}/missing", json.dumps(missing))
    _raise_if_any(missing)
    return name


def _ask_for_name(store: Store, rank: int, timeout: float) -> str:
    token = secrets.token_hex(8)
    store.set(f"token/{rank}", token)
    name = _await_rank_0(store, f"name/{token}", timeout)
    store.set(f"{name}/came/{rank}", "")
    _raise_if_any(json.loads(_await_rank_0(store, f"{name}/missing", timeout + GRACE)))
    return name


def _await_rank_0(store: Store, key: str, timeout: float) -> str:
    if not any(store.check([key]) for _ in _attempts(timeout)):
        _raise_if_any([0])
    return store.get(key).decode()


def _attempts(timeout: float) -> Iterator[None]:
    """The store's own wait would ignore Ctrl-C."""
    started = time.monotonic()
    while (waited := time.monotonic() - started) <= timeout:
        yield
        time.sleep(min(max(waited / 8, SHORTEST_PAUSE), LONGEST_PAUSE))


def _raise_if_any(missing: list[int]) -> None:
    if missing:
        raise TimedOutError(f"start-up timed out: the group's ranks {missing} have not arrived", missing[0])
