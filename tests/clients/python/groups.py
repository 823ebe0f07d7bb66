"""More cases for the runner in `torchcases.py`: what Gloo lacks, and what that file leaves out. It takes the same flags."""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from unittest import TestCase

import allhands.torch
import torch
import torch.distributed as dist
import torchcases
from torch.testing import assert_close
from torchcases import LAST, NEXT, PREVIOUS, RANK, RANKS, SIZE, case, data, everyone, meet, raises, start

torchcases.CASES.clear()
raises_error = TestCase().assertRaisesRegex


def check_sum(group=None, ranks=RANKS):
    dist.all_reduce(x := data(RANK, 9), group=group)
    assert_close(x, everyone(9)[list(ranks)].sum(0))


@case
def strided_outputs():
    """Gloo itself gets some of these wrong."""
    for is_async in False, True:

        def finish(work):
            return work and work.get_future().wait()

        x, parts = torch.zeros(6, 2), torch.zeros(6, SIZE)
        x[:, 0] = data(RANK, 6)
        finish(dist.all_gather(list(parts.t()), x[:, 0], async_op=is_async))
        assert_close(parts.t(), everyone(6))
        finish(dist.reduce_scatter(x[:, 1], list(parts.t()), async_op=is_async))
        assert_close(x[:, 1], SIZE * data(RANK, 6))
        finish(dist.all_to_all_single((out := torch.zeros(6, SIZE)).t(), parts.t(), async_op=is_async))
        assert_close(out, data(RANK, 6)[:, None].expand(6, SIZE))
        with torch.inference_mode():
            frozen = data(RANK, 3, 2).t()
        finish(dist.all_reduce(frozen, async_op=is_async))
        assert_close(frozen, everyone(3, 2).sum(0).t())
        negated = torch.complex(torch.zeros(1), torch.ones(1)).conj().imag if RANK else -torch.ones(1)
        finish(dist.all_reduce(negated, async_op=is_async))
        assert negated.item() == -SIZE
    work = dist.isend(x[:, 0], NEXT)
    dist.recv(x[:, 1], PREVIOUS)
    work.wait()
    assert_close(x, torch.stack([data(RANK, 6), data(PREVIOUS, 6)], 1))


@case
def uneven_lists():
    dist.all_gather(parts := [torch.empty(rank) for rank in RANKS], data(RANK, RANK))
    assert_close(parts, [data(rank, rank) for rank in RANKS])
    dist.reduce_scatter(out := torch.empty(RANK), parts)
    assert_close(out, SIZE * parts[RANK])


@case
def other_dtypes():
    dist.broadcast(x := data(RANK, 9, dtype=torch.float8_e4m3fn), LAST)
    assert_close(x.float(), data(LAST, 9))
    with raises_error(TypeError, "sum is not defined"):
        dist.all_reduce(x)
    dist.all_reduce(x := data(RANK, 9, dtype=torch.int16))
    assert_close(x, everyone(9).sum(0).short())
    dist.all_reduce(x := (data(RANK, 9) * RANK).to_sparse())
    assert_close(x.to_dense(), sum(data(rank, 9) * rank for rank in RANKS))


@case
def bad_arguments():
    for error, pattern, call in [
        (ValueError, "dst has 2 elements for each rank", lambda: dist.all_gather_into_tensor(torch.empty(2 * SIZE), torch.empty(3))),
        (TypeError, "dst holds int32", lambda: dist.reduce_scatter_tensor(torch.empty(1, dtype=torch.int32), torch.empty(SIZE))),
        (ValueError, "the list has 1 tensors", lambda: dist.all_gather([torch.empty(1)], torch.empty(1))),
        (ValueError, "first dimension", lambda: dist.all_to_all_single(torch.empty(1, SIZE), torch.empty(1, SIZE))),
        (ValueError, "not in the CPU's memory", lambda: dist.all_reduce(torch.empty(1, device="meta"))),
        (TypeError, "pg_options", lambda: dist.new_group(pg_options=object())),
    ]:
        with raises_error(error, pattern):
            call()
    check_sum()


@case
def errors_name_the_rank_and_the_group():
    group = dist.new_group(group_desc="gradients")
    meet("ready")
    with raises(10, rf'mismatch on team "group 1 \(gradients\)".*rank {LAST} .* disagrees'):
        dist.all_reduce(data(RANK, 9 + (RANK == LAST)), group=group)
    late = dist.new_group(timeout=timedelta(seconds=1))
    meet("mismatched")
    if RANK != LAST:
        with raises(10, f"timeout .* rank {LAST} .* has not arrived"):
            dist.all_reduce(data(RANK, 9), group=late, async_op=True).get_future().wait()
    silent = dist.new_group(timeout=timedelta(seconds=1))
    if RANK == 0:
        with raises(10, f"timeout after 1 s in a receive from rank {LAST}"):
            dist.recv(torch.empty(1), LAST, silent)
    check_sum()


@case
def an_early_receive_does_not_time_out():
    group = dist.new_group(timeout=timedelta(seconds=1))
    work = dist.irecv(x := torch.empty(9), PREVIOUS, group)
    time.sleep(1.5)
    meet("late")
    dist.send(data(RANK, 9), NEXT, group)
    work.wait()
    assert_close(x, data(PREVIOUS, 9))


@case
def a_callback_waits_for_another_future():
    if RANK:
        meet("chained")
    first, second = (dist.all_reduce(torch.ones(length), async_op=True).get_future() for length in (1, 1 << 22))
    chained = first.then(lambda _: second.wait()[0][-1].item())
    if not RANK:
        meet("chained")
    assert chained.wait() == SIZE


@case
def interrupt():
    group = dist.new_group()
    if RANK == LAST:
        work = dist.barrier(group, async_op=True)
        threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
        with raises_error(KeyboardInterrupt, ""):
            work.wait()
        with raises(5, "the call goes on"):
            work.wait(timedelta(seconds=0.1))
    meet("interrupted")
    (work if RANK == LAST else dist.barrier(group, async_op=True)).wait()


@case
def an_interrupted_receive_does_not_take_a_later_message():
    group = dist.new_group()
    if RANK == LAST:
        threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
        with raises_error(KeyboardInterrupt, ""):
            dist.recv(torch.empty(1), 0, group)
    with raises(10, f"rank {LAST} .* interrupted"):
        dist.recv(torch.empty(1), LAST, group)


@case
def outputs_are_written_without_a_wait():
    time.sleep(0.1 * RANK)
    dist.all_gather(parts := [torch.zeros(1) for _ in RANKS], torch.ones(1), async_op=True)
    while sum(parts) < SIZE:
        time.sleep(0.01)


@case
def threads_share_a_barrier():
    def start_and_flush(_):
        for _ in range(100):
            with order:
                dist.all_reduce(x := torch.ones(50_000), async_op=True)
                flush = dist.barrier(async_op=True)
            allhands.torch.communicator_of(dist.group.WORLD)._finish_running()
            assert flush.is_completed() and x[-1] == SIZE

    order = threading.Lock()
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(start_and_flush, range(3)))


@case
def lists_under_autocast():
    with torch.autocast("cpu"):
        dist.reduce_scatter(out := torch.empty(3, dtype=torch.half), list(torch.ones(SIZE, 3, dtype=torch.half)))
    assert out.tolist() == [SIZE] * 3


@case
def a_send_outlasts_its_group():
    if RANK == 0:
        work = dist.isend(data(0, 1 << 22), 1)
        dist.destroy_process_group()
    meet("destroyed")
    if RANK == 0:
        work.wait()
    elif RANK == 1:
        dist.recv(x := torch.empty(1 << 22), 0)
        assert_close(x, data(0, 1 << 22))
    meet("received")
    os._exit(0)


@case
def reproducible_sums():
    """The same terms give the same bits, wherever they stand in a tensor of any length."""
    group = dist.new_group(pg_options=allhands.torch.Options(reproducible=True))
    terms = torch.randn(64, generator=torch.Generator().manual_seed(RANK))
    dist.all_reduce(short := terms.clone(), group=group)
    dist.all_reduce(long := terms.repeat(50_000), group=group)
    assert long.equal(short.repeat(50_000))


@case
def status_has_the_groups_names():
    group = dist.new_group(group_desc="gradients")
    check_sum(group)
    meet("summed")
    if RANK == 0:
        command = [os.environ["ALLHANDS_TEST_COMMAND"], "status", str(os.getpid())]
        assert "group 1 (gradients)" in subprocess.run(command, capture_output=True, text=True, timeout=20).stdout


@case
def a_restart_finds_old_keys_in_the_store():
    for turn in range(3):
        dist.destroy_process_group()
        time.sleep(0.1 * ((RANK + turn) % SIZE))
        start("allhands", "first")
        check_sum()


@case
def a_missing_rank_is_named_at_start_up():
    dist.destroy_process_group()
    if RANK != LAST:
        with raises(20, rf"ranks \[{LAST}\] have not arrived"):
            store = torchcases.connect("short")
            dist.init_process_group("allhands", store=store, rank=RANK, world_size=SIZE, timeout=timedelta(seconds=3))
    os._exit(0)


@case
def a_forked_worker_harms_nothing():
    work = dist.all_reduce(x := data(RANK, 1 << 20), async_op=True)
    assert sum(torch.utils.data.DataLoader(range(5), num_workers=1, multiprocessing_context="fork")) == 10
    work.wait()
    assert_close(x, everyone(1 << 20).sum(0))
    check_sum()


@case
def new_shrink_after_a_death():
    check_sum()
    meet("ready")
    if RANK == 1:
        os._exit(0)
    with raises(10, "rank 1 "):
        check_sum()
    assert allhands.torch.lost_ranks() == [1]
    dist.shrink_group([1])
    survivors = [rank for rank in RANKS if rank != 1]
    check_sum(ranks=survivors)
    # Before the last call, since a rank that has left counts as lost.
    assert allhands.torch.lost_ranks() == [] and dist.group.WORLD.name() == "allhands"
    check_sum(dist.new_group(), survivors)
    dist.destroy_process_group()
    os._exit(0)


@case
def new_observers_see_the_calls():
    from torch.distributed.tensor.debug import CommDebugMode

    with torch.profiler.profile() as profile:
        check_sum()
    with CommDebugMode() as mode:
        check_sum()
    assert "c10d::allreduce_" in [event.name for event in profile.events()] and mode.get_total_counts() == 1
    dist.all_reduce(x := torchcases.funcol.all_reduce(data(RANK, 9), "sum", dist.group.WORLD))
    assert_close(x + 0, SIZE * everyone(9).sum(0))


if __name__ == "__main__":
    sys.exit(torchcases.main())
