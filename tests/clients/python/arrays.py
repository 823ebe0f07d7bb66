"""Ranks for the Python API: `arrays.py CASE...`. Each case checks its own results."""

import array
import ctypes
import gc
import os
import signal
import sys
import threading
import time
import weakref

import allhands
import numpy as np
import pytest
from numpy.testing import assert_array_equal as assert_equal

world = allhands.world()
RANK, SIZE = world.rank, world.size
RANKS, LAST = range(SIZE), SIZE - 1


def data(rank, count, dtype=np.int64):
    return np.random.default_rng([rank, count]).integers(0, 4, count).astype(dtype)


def everyone(count, dtype=np.int64):
    return np.stack([data(rank, count, dtype) for rank in RANKS])


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__


class OldDlpack:
    def __init__(self, array):
        self.__dlpack__ = lambda: array.__dlpack__()


class Waited:
    """The non-blocking calls, each followed by its wait."""

    def __getattr__(self, name):
        return lambda *args, **kwargs: getattr(world.start, name)(*args, **kwargs).wait()


def collectives():
    for calls, wrap, count in (world, np.asarray, 3), (Waited(), OnlyDlpack, 70_001), (world, OldDlpack, 1), (world, memoryview, 0):
        mine, rows, matrix = data(RANK, count), everyone(count), everyone(count * SIZE).reshape(SIZE, SIZE, count)
        out, wide = np.zeros_like(mine), np.zeros(count * SIZE, np.int64)
        calls.barrier()
        calls.allreduce(wrap(mine), wrap(out), "max")
        assert_equal(out, rows.max(0))
        calls.scan(wrap(mine), wrap(out))
        assert_equal(out, rows[: RANK + 1].sum(0))
        calls.exscan(wrap(out := mine.copy()))
        assert_equal(out, rows[:RANK].sum(0) if RANK else mine)
        calls.reduce(wrap(out := mine.copy()), root=LAST)
        assert_equal(out, rows.sum(0) if RANK == LAST else mine)
        calls.bcast(wrap(out), LAST)
        assert_equal(out, rows.sum(0))
        calls.allgather(wrap(mine), wrap(wide))
        assert_equal(wide, rows.ravel())
        calls.scatter(wrap(wide) if RANK == LAST else None, wrap(out), LAST)
        assert_equal(out, mine)
        calls.alltoall(wrap(matrix[RANK].ravel()), wrap(wide))
        assert_equal(wide, matrix[:, RANK].ravel())
        calls.gather(wrap(mine), wrap(wide) if RANK == 0 else None)
        assert RANK > 0 or np.array_equal(wide, rows.ravel())
        calls.reduce_scatter(wrap(matrix[RANK].ravel()), wrap(out))
        assert_equal(out, matrix.sum(0)[RANK])


def counts():
    sizes = [1000 * rank for rank in RANKS]
    mine, whole = data(RANK, sizes[RANK]), np.concatenate([data(rank, sizes[rank]) for rank in RANKS])
    world.allgather(mine, out := np.zeros_like(whole), sizes)
    assert_equal(out, whole)
    world.gather(mine, out := np.zeros_like(whole), LAST, sizes)
    assert RANK != LAST or np.array_equal(out, whole)
    world.scatter(whole, part := np.zeros_like(mine), 0, sizes)
    assert_equal(part, mine)
    world.reduce_scatter(whole, part, counts=sizes)
    assert_equal(part, SIZE * mine)
    world.alltoall(whole, out := np.zeros(SIZE * len(mine), np.int64), sizes, [len(mine)] * SIZE)
    assert_equal(out, np.tile(mine, SIZE))


def dtypes():
    for dtype in map(np.dtype, "?bBhHiIlLefdgFDG"):
        for wrap in [np.asarray] + [OnlyDlpack] * (dtype.char not in "gG"):
            world.allreduce(wrap(values := data(RANK, 100, dtype)))
            assert_equal(values, everyone(100, dtype).sum(0, dtype))
    world.allreduce(scalar := np.array(RANK, np.float32), op="avg")
    world.allreduce(numbers := array.array("i", [1, RANK]), op="bor")
    world.allreduce(doubles := (ctypes.c_double * 2)(1, 2))
    assert (scalar, numbers[0], doubles[1]) == (LAST / 2, 1, 2 * SIZE)
    world.bcast(text := bytearray(b"%d" % RANK) if RANK else b"0")
    records = np.zeros(SIZE, [("Order", ">i4"), ("name", "S3")])
    world.allgather(np.array([(RANK, b"abc")], records.dtype), records)
    assert text == b"0" and records.tolist() == [(rank, b"abc") for rank in RANKS]


def overlaps():
    count = 50_000
    rows, matrix = everyone(count), everyone(count * SIZE).reshape(SIZE, SIZE, count)
    (wide := np.zeros((SIZE, count), np.int64))[RANK] = rows[RANK]
    world.allgather(wide[RANK], wide)
    assert_equal(wide, rows)
    wide[0] = rows[RANK]
    world.allgather(wide[0], wide)
    assert_equal(wide, rows)
    world.reduce_scatter(wide := matrix[RANK].copy(), wide[RANK])
    assert_equal(wide, [matrix.sum(0)[rank] if rank == RANK else matrix[RANK, rank] for rank in RANKS])
    world.alltoall(wide := matrix[RANK].copy(), wide)
    assert_equal(wide, matrix[:, RANK])
    shifted = np.append(rows[RANK], 0)
    world.allreduce(shifted[:-1], shifted[1:])
    assert_equal(shifted[1:], rows.sum(0))


def bad_arguments():
    four, fixed = np.zeros(4), np.zeros(4)
    fixed.flags.writeable = False
    for error, pattern, call in [
        (TypeError, "allreduce: dst holds float32, but src holds float64", lambda: world.allreduce(four, np.zeros(4, "f"))),
        (TypeError, "allreduce: array holds int64, for which avg", lambda: world.allreduce(data(0, 4), op="avg")),
        (TypeError, "allreduce: array holds a 8-byte type", lambda: world.allreduce(np.zeros(4, ">f8"))),
        (TypeError, "bcast: array holds Python objects", lambda: world.bcast(np.array([None]))),
        (TypeError, "bcast: array holds Python objects", lambda: world.bcast(np.zeros(1, [("a", "O")]))),
        (TypeError, "allgather: src is a list", lambda: world.allgather([1.0], four)),
        (TypeError, "allgather: dst is None", lambda: world.allgather(four, None)),
        (ValueError, "allreduce: dst has 5 elements, but src has 4", lambda: world.allreduce(four, np.zeros(5))),
        (ValueError, "allgather: dst has 1 elements for each rank, but src has 4", lambda: world.allgather(four, np.zeros(SIZE))),
        (ValueError, f"alltoall: src has {SIZE + 1} elements, which", lambda: world.alltoall(np.zeros(SIZE + 1), np.zeros(SIZE + 1))),
        (ValueError, "allgather: dst has 4 elements, but its counts add up to 0", lambda: world.allgather(four, four, [0] * SIZE)),
        (ValueError, "allgather: dst has a count of -1", lambda: world.allgather(four, four, [-1] * SIZE)),
        (ValueError, "allgather: dst has 0 counts", lambda: world.allgather(four, four, [])),
        (ValueError, "allreduce: dst is read-only", lambda: world.allreduce(four, fixed)),
        (ValueError, "recv: dst is read-only", lambda: world.recv(OnlyDlpack(fixed))),
        (allhands.LayoutError, "allreduce: src has strides", lambda: world.allreduce(np.zeros(8)[::2], four)),
        (allhands.LayoutError, "send: src has strides", lambda: world.send(OnlyDlpack(np.zeros((2, 2), order="F")), 0)),
        (ValueError, 'allreduce: op is "mean"', lambda: world.allreduce(four, op="mean")),
        (ValueError, "bcast: root is -1", lambda: world.bcast(four, -1)),
        (ValueError, f"send: to is {SIZE}", lambda: world.send(four, SIZE)),
        (ValueError, "tag is -1", lambda: world.recv(four, tag=-1)),
        (ValueError, r"tag is 65536, but must be from 0 to 2\*\*16 - 1", lambda: world.paired_send(four, 0, tag=65536)),
        (ValueError, f"paired_recv: source is {SIZE}", lambda: world.paired_recv(four, SIZE)),
        (ValueError, "paired_recv: dst is read-only", lambda: world.paired_recv(fixed, 0)),
        (ValueError, f"paired_send: rank {RANK} is this rank", lambda: world.paired_send(four, RANK)),
        (ValueError, "timeout is -1", lambda: allhands.Team(world._team, -1).barrier()),
    ]:
        with pytest.raises(error, match=pattern):
            call()
    world.barrier()


def messages():
    sent = world.start.send(data(RANK, 100_000), (RANK + 1) % SIZE, tag=2**63)
    receipt = world.recv(out := np.zeros(100_001, np.int64), tag=2**63)
    assert sent.wait() and receipt == ((RANK - 1) % SIZE, 800_000)
    assert_equal(out[:-1], data(receipt.source, 100_000))
    request = world.start.recv(buffer := bytearray(3), RANK)
    assert not request.wait(0.01) and not request.is_done()
    with pytest.raises(BufferError):
        buffer.append(0)
    world.send(b"abc", RANK)
    assert request.wait(10)
    buffer.append(0)
    assert buffer == b"abc\0"
    if SIZE > 1:
        sent = world.start.paired_send(data(RANK, 100_000), (RANK + 1) % SIZE, tag=5)
        world.paired_recv(out[1:], (RANK - 1) % SIZE, tag=5)
        assert sent.wait()
        assert_equal(out[1:], data((RANK - 1) % SIZE, 100_000))


def dropped_requests():
    """Rank 0's call is running when it is dropped, since the others start theirs only after its message."""
    if RANK:
        world.recv(bytearray(), 0)
    values = np.ones(1 << 20)
    alive = weakref.ref(values)
    world.start.allreduce(values)
    del values
    gc.collect()
    if RANK == 0:
        assert alive() is not None
        for rank in RANKS[1:]:
            world.send(b"", rank)
    while alive() is not None:
        world.start.send(b"", RANK, 9), world.recv(bytearray(), RANK, 9)
        time.sleep(0.01)


def teams():
    half = world.split(RANK % 2, -RANK)
    half.name = "half"
    assert (half.members, half.name) == (list(reversed(RANKS[RANK % 2 :: 2])), "half")

    def count(team):
        for _ in range(200):
            team.allreduce(ones := np.ones(1000))
            totals.append(ones[0] == team.size)

    totals = []
    threads = [threading.Thread(target=count, args=[team]) for team in (half, world.duplicate(), world.duplicate(reproducible=True))]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert totals == [True] * 600


def failures():
    with pytest.raises(allhands.MismatchError, match=f"rank {LAST} .* disagrees") as caught:
        world.duplicate().allreduce(np.zeros(1 + (RANK == LAST)))
    assert caught.value.rank == LAST
    (team := world.duplicate()).set_timeout(0.5)
    if RANK != LAST:
        with pytest.raises(allhands.TimedOutError, match=f"rank {LAST} .* has not arrived"):
            team.barrier()
    world.barrier()


def interrupts():
    for call in allhands.Team.barrier, lambda team: team.recv(bytearray(1), 0):
        team = world.duplicate()
        if RANK == LAST:
            threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
            with pytest.raises(KeyboardInterrupt):
                call(team)
        else:
            with pytest.raises(allhands.AbortedError, match=f"rank {LAST} .* interrupted"):
                team.recv(bytearray(1), LAST)


def forks():
    """The child runs its exit handlers, which must not tell the peers that its parent has left."""
    if (child := os.fork()) == 0:
        with pytest.raises(allhands.AllhandsError, match="forked"):
            world.barrier()
        sys.exit(0)
    assert os.waitpid(child, 0)[1] == 0
    time.sleep(0.3 * RANK)
    world.barrier()


def death():
    world.barrier()
    if RANK == LAST:
        time.sleep(0.2)
        os._exit(0)
    with pytest.raises(allhands.PeerLostError, match=f"rank {LAST} "):
        world.barrier()
    world.regroup().allreduce(ones := np.ones(1))
    assert ones[0] == LAST


def early_exit():
    """Rank 0 has done its part, and ends with no goodbye of its own while rank 1 waits for a late rank."""
    if RANK == LAST:
        time.sleep(2)
    world.gather(np.array(RANK), out := np.zeros(SIZE, np.int64), 1)
    assert RANK != 1 or out.tolist() == list(RANKS)


for name in sys.argv[1:]:
    globals()[name]()
    if RANK == 0:
        print(name, "ok", flush=True)
