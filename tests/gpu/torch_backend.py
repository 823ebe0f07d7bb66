"""The PyTorch backend and the Python API on CUDA tensors, with two processes that share GPU 0.

Usage: torch_backend.py [REGEX], with the `allhands` package on PYTHONPATH. It prints a line for each case whose name
matches. The cases run one after another in the same processes, and in new ones after a crash or a hang.
"""

import copy
import faulthandler
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
import traceback
import warnings
from datetime import timedelta
from pathlib import Path
from unittest import TestCase

import allhands
import allhands.torch
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as funcol
from torch import nn
from torch.distributed import ReduceOp
from torch.testing import assert_close

SIZE = 2
RANK = int(os.environ.get("ALLHANDS_RANK", 0))
PEER = 1 - RANK
GPU = torch.device("cuda", 0)
CALL_TIMEOUT = timedelta(seconds=8)
CASE_SECONDS = 25
START_SECONDS = 60
BUSY_CYCLES = 50_000_000
MIB = 1 << 20

CASES = {}
# The allocator is chosen when torch is loaded, so each has processes of its own.
ALLOCATORS = {
    "": "",
    "expandable_segments:True": "^(collectives|tensors_outlive|crossing|graph$|memory|fsdp2)",
    # It has no retry: with or without us, it runs out while a free waits in a busy stream.
    "backend:cudaMallocAsync": "^(collectives|tensors_outlive|crossing|memory_is_free|ddp$)",
}
raises = TestCase().assertRaisesRegex


def case(body):
    CASES[body.__name__] = body
    return body


def data(seed, *shape, dtype=torch.float32, device=GPU):
    """Small whole numbers, whose sums are exact in every type."""
    return torch.randint(0, 4, shape, generator=torch.Generator().manual_seed(seed)).to(dtype).to(device)


def total(*shape, seed=0):
    return data(seed, *shape) + data(seed + 1, *shape)


def assert_equal(actual, expected, name=""):
    assert_close(actual, expected, rtol=0, atol=0, check_device=False, msg=lambda text: f"{name}: {text}")


def meet():
    """Waits for the other process, but not for the GPU."""
    dist.all_reduce(torch.zeros(1))


def late(tensor):
    """A copy that is written only after the current stream has been busy for a while."""
    result = torch.zeros_like(tensor)
    torch.cuda._sleep(BUSY_CYCLES)
    return result.copy_(tensor)


# Collectives


def every_collective(device, dtype, length, is_async):
    """Gives the outputs by the names of their calls."""
    outputs, works = {}, []

    def new(count):
        return data(RANK, count, dtype=dtype, device=device)

    def call(name, function, output, *args, **kwargs):
        outputs[name] = output
        works.append(function(output, *args, **kwargs, async_op=is_async))

    for op in ReduceOp.SUM, ReduceOp.MAX, ReduceOp.PRODUCT, ReduceOp.AVG if dtype.is_floating_point else ReduceOp.BXOR:
        call(f"all_reduce {op}", dist.all_reduce, new(length), op)
    call("broadcast", dist.broadcast, new(length), 1)
    call("reduce", dist.reduce, new(length), 1)
    call("all_gather_into_tensor", dist.all_gather_into_tensor, new(SIZE * length), new(length))
    call("reduce_scatter_tensor", dist.reduce_scatter_tensor, new(length), new(SIZE * length))
    call("all_to_all_single", dist.all_to_all_single, new(SIZE * length), new(SIZE * length))
    call("all_to_all_single with splits", dist.all_to_all_single, new(SIZE * (length + RANK)), new(2 * length + 1), [length + RANK] * SIZE,
         [length, length + 1])  # fmt: skip
    call("all_gather", dist.all_gather, [new(length), new(length)], new(length))
    call("uneven all_gather", dist.all_gather, [new(length), new(length + 1)], new(length + RANK))
    call("reduce_scatter", dist.reduce_scatter, new(length + RANK), [new(length), new(length + 1)])
    call("all_to_all", dist.all_to_all, [new(length + RANK), new(length + RANK)], [new(length), new(length + 1)])
    call("scatter", dist.scatter, new(length), [new(length), new(length) + 1] if RANK == 0 else None, 0)
    outputs["gather"] = [new(length), new(length)] if RANK == 0 else None
    works.append(dist.gather(new(length), outputs["gather"], 0, async_op=is_async))
    for work in filter(None, works):
        work.wait()
    return outputs


@case
def collectives():
    for dtype, length in (torch.float32, 1), (torch.float32, 300_001), (torch.bfloat16, 1001), (torch.int64, 64), (torch.float16, 0):
        expected = every_collective("cpu", dtype, length, False)
        for is_async in False, True:
            for name, output in every_collective(GPU, dtype, length, is_async).items():
                assert_equal(output, expected[name], f"{name} of {length} {dtype} with async_op={is_async}")


@case
def strided_and_overlapping_tensors():
    for is_async in False, True:

        def finish(work):
            return work and work.wait()

        finish(dist.all_reduce(x := data(RANK, 30, 20).t(), async_op=is_async))
        assert_equal(x, total(30, 20).t())
        x = data(RANK, SIZE, 500)
        finish(dist.all_gather_into_tensor(x.view(-1), x[RANK], async_op=is_async))
        assert_equal(x, torch.stack([data(rank, SIZE, 500)[rank] for rank in range(SIZE)]))
        x = data(RANK, SIZE, 500)
        finish(dist.reduce_scatter_tensor(x[RANK], x.view(-1), async_op=is_async))
        assert_equal(x[RANK], total(SIZE, 500)[RANK])


@case
def functional_and_coalesced_collectives():
    group = dist.group.WORLD
    assert_equal(funcol.all_reduce(late(data(RANK, 1000)), "sum", group) + 0, total(1000))
    assert_equal(funcol.all_gather_tensor(data(RANK, 1000), 0, group) + 0, torch.cat([data(0, 1000), data(1, 1000)]))
    assert_equal(funcol.reduce_scatter_tensor(data(RANK, SIZE, 9), "sum", 0, group) + 0, total(SIZE, 9)[RANK, None])
    tensors = [data(RANK, 5), data(RANK, 70_000)]
    assert_equal(group.allreduce_coalesced(tensors).get_future().wait(), [total(5), total(70_000)])


# Streams


@case
def calls_follow_side_streams():
    x, expected = data(RANK, MIB), total(MIB)
    for is_async in False, True:
        producer, consumer = torch.cuda.Stream(), torch.cuda.Stream()
        torch.cuda.synchronize()
        with torch.cuda.stream(producer):
            work = dist.all_reduce(y := late(x), async_op=is_async)
        with torch.cuda.stream(consumer if is_async else producer):
            if is_async:
                work.wait()
            assert_equal(y.cpu(), expected)


@case
def one_group_on_two_streams_at_once():
    """As FSDP's all-gathers and reduce-scatters are."""
    streams = torch.cuda.Stream(), torch.cuda.Stream()
    tensors = [data(RANK + 2 * turn, MIB) for turn in range(8)]
    torch.cuda.synchronize()
    for turn, tensor in enumerate(tensors):
        with torch.cuda.stream(streams[turn % 2]):
            if turn == RANK:
                torch.cuda._sleep(BUSY_CYCLES)
            dist.all_reduce(tensor)
    torch.cuda.synchronize()
    assert_equal(tensors, [total(MIB, seed=2 * turn) for turn in range(8)])


@case
def the_host_does_not_wait():
    dist.all_reduce(x := torch.ones(1000, device=GPU))
    dist.all_reduce(x, async_op=True).wait()
    torch.cuda.synchronize()
    if RANK == 1:
        meet()
    dist.all_reduce(x)
    work = dist.all_reduce(x, async_op=True)
    work.wait()
    assert work.get_future().done()
    if RANK == 0:
        assert not work.is_completed()
        with raises(allhands.TimedOutError, "the call goes on"):
            work.wait(timedelta(seconds=0.1))
        meet()
    work.wait(CALL_TIMEOUT)
    assert work.is_completed() and x.tolist() == [16] * 1000


@case
def futures_order_their_streams():
    future = dist.all_reduce(late(data(RANK, MIB)), async_op=True).get_future()
    doubled = future.then(lambda done: done.value()[0] * 2)
    with torch.cuda.stream(torch.cuda.Stream()):
        result = doubled.wait().cpu()
    assert_equal(result, 2 * total(MIB))


@case
def tensors_outlive_their_calls():
    """Rank 0 frees its inputs and fills new tensors, while the calls still wait for rank 1."""
    x, outputs = data(RANK, MIB), [torch.zeros(SIZE * MIB, device=GPU) for _ in range(2)]
    dist.all_reduce(x.clone())
    if RANK == 1:
        torch.cuda._sleep(4 * BUSY_CYCLES)
    dist.all_reduce(torch.ones(1, device=GPU), async_op=True)
    dist.all_gather_into_tensor(outputs[0], x.clone(), async_op=True)
    work = dist.all_gather_into_tensor(outputs[1], x.clone(), async_op=True)
    scribbles = [torch.full_like(x, -1) for _ in range(4)]
    work.wait()
    assert_equal(outputs, [torch.cat([data(0, MIB), data(1, MIB)])] * 2)
    assert all(scribble.eq(-1).all() for scribble in scribbles)


@case
def a_barrier_waits_for_the_current_stream():
    torch.cuda._sleep(BUSY_CYCLES)
    dist.barrier(device_ids=[0])
    assert torch.cuda.current_stream().query()
    work = dist.all_reduce(late(data(RANK, 9)), async_op=True)
    dist.barrier()
    assert work.is_completed()


@case
def destroying_a_group_waits_for_its_calls():
    group = dist.new_group()
    dist.all_reduce(x := late(data(RANK, MIB)), group=group)
    dist.destroy_process_group(group)
    assert_equal(x, total(MIB))


# Point-to-point


@case
def send_and_recv():
    for sender in range(SIZE):
        for length in 1, 1001, 3 * MIB:
            if sender == RANK:
                dist.send(late(data(RANK, length)), PEER, tag=7)
            else:
                dist.recv(x := torch.empty(length, device=GPU), PEER)
                assert_equal(x, data(PEER, length))
    if RANK == 0:
        dist.send(data(0, 20, 30).t(), 1)
    else:
        dist.recv(x := torch.empty(20, 30, device=GPU).t(), 0)
        assert_equal(x, data(0, 20, 30).t())
    with raises(ValueError, "must name its source"):
        dist.recv(torch.empty(1, device=GPU))


def exchange(peer, length, is_receive_first):
    x, y = data(RANK, length), torch.zeros(length, device=GPU)
    batch = [dist.P2POp(dist.irecv, y, peer), dist.P2POp(dist.isend, x, peer)]
    for work in dist.batch_isend_irecv(batch if is_receive_first else batch[::-1]):
        work.wait()
    assert_equal(y, data(peer, length))


@case
def crossing_messages():
    """They are also the group's first calls."""
    for is_receive_first in True, False:
        for length in 8 * MIB, 5:
            exchange(PEER, length, is_receive_first)


@case
def a_message_to_oneself():
    exchange(RANK, 70_000, True)


# Graphs


def captured(step):
    """As with NCCL, the calls run a few times before they are captured."""
    for _ in range(3):
        step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = step()
    return graph, outputs


@case
def graph():
    def step():
        dist.all_reduce(small := x[:100] * 1)
        work = dist.all_reduce(large := x * 1, async_op=True)
        dist.all_gather(parts := [torch.empty_like(x) for _ in range(SIZE)], x * 1, async_op=True).wait()
        work.wait()
        by_future = dist.all_reduce(x * 1, async_op=True).get_future().wait()[0]
        return [small + 0, large + 0, by_future + 0, *parts]

    x = torch.zeros(MIB, device=GPU)
    graph, outputs = captured(step)
    for seed in 0, 2, 4:
        x.copy_(data(seed + RANK, MIB))
        graph.replay()
        dist.all_reduce(eager := x.clone())
        sums = total(MIB, seed=seed)
        assert_equal([*outputs, eager], [sums[:100], sums, sums, data(seed, MIB), data(seed + 1, MIB), sums])


@case
def graph_of_messages():
    def step():
        for work in dist.isend(x, PEER), dist.irecv(y := torch.empty_like(x), PEER):
            work.wait()
        return y

    x = torch.zeros(70_000, device=GPU)
    graph, y = captured(step)
    for seed in 0, 2:
        x.copy_(data(seed + RANK, 70_000))
        graph.replay()
        assert_equal(y, data(seed + PEER, 70_000))


@case
def another_thread_captures_meanwhile():
    """In CUDA's default mode, one query or allocation by any thread spoils a capture."""

    def capture():
        with torch.cuda.graph(graph):
            counter.add_(1)
            has_begun.set()
            may_end.wait(CASE_SECONDS)

    def calls():
        with torch.cuda.stream(stream):
            for _ in range(5):
                dist.all_reduce(x)
                work = dist.all_reduce(x, async_op=True)
                work.wait()
            work.wait(CALL_TIMEOUT)

    graph, stream, has_begun, may_end = torch.cuda.CUDAGraph(), torch.cuda.Stream(), threading.Event(), threading.Event()
    x, counter = torch.ones(1000, device=GPU), torch.zeros(1, device=GPU).add_(1)
    torch.cuda.synchronize()
    calls()
    thread = threading.Thread(target=capture)
    thread.start()
    try:
        assert has_begun.wait(CASE_SECONDS)
        calls()
        time.sleep(0.1)
    finally:
        may_end.set()
        thread.join()
    graph.replay()
    assert counter.item() == 2 and x.tolist() == [2**20] * 1000


# Memory and failures


@case
def memory_is_there_for_torchs_retry():
    """The second tensor fits only once torch has run out, and has freed the first one's cached block."""
    dist.all_reduce(torch.ones(MIB, device=GPU))
    for owner in range(SIZE):
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        meet()
        tenth = torch.cuda.mem_get_info()[0] // 10 if owner == RANK else MIB
        meet()
        first = torch.empty(6 * tenth, dtype=torch.uint8, device=GPU)
        dist.all_reduce(first[:MIB])
        del first
        second = torch.ones(7 * tenth, dtype=torch.uint8, device=GPU)
        dist.all_reduce(second[:MIB])
        assert_equal(second[:MIB], torch.full([MIB], SIZE, dtype=torch.uint8))
        del second
    torch.cuda.empty_cache()


@case
def memory_is_free_at_once():
    def free_bytes():
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        meet()
        free = torch.cuda.mem_get_info()[0]
        meet()
        return free

    dist.all_reduce(torch.ones(64 * MIB, device=GPU), async_op=True).wait()
    before, allocated = free_bytes(), torch.cuda.memory_allocated()
    for how in "blocking", "waited for", "not waited for":
        work = dist.all_reduce(torch.ones(256 * MIB, device=GPU), async_op=how != "blocking")
        if how == "waited for":
            work.wait()
        del work
        assert (taken := before - free_bytes()) < 256 * MIB, f"{taken // MIB} MiB stay taken after a call that is {how}"
        assert torch.cuda.memory_allocated() <= allocated


@case
def a_mismatch_raises():
    group = dist.new_group(group_desc="gradients")
    dist.all_reduce(data(RANK, 9), group=group)
    torch.cuda.synchronize()
    meet()
    with raises(allhands.MismatchError, r"group 1 \(gradients\) on CUDA"):
        dist.all_reduce(data(RANK, 9 + RANK), group=group, async_op=True).wait(CALL_TIMEOUT)
    torch.cuda.synchronize()
    with raises(allhands.MismatchError, ""):
        dist.all_reduce(data(RANK, 9), group=group)
    dist.all_reduce(x := data(RANK, 9))
    assert_equal(x, total(9))


@case
def a_timeout_and_an_abort_release_the_stream():
    hasty, aborted = dist.new_group(timeout=timedelta(seconds=2)), dist.new_group()
    x = data(RANK, 9)
    for group in hasty, aborted:
        meet()
        dist.all_reduce(x, group=group)
        torch.cuda.synchronize()
    if RANK == 0:
        dist.all_reduce(x, group=hasty)
        torch.cuda.synchronize()
        with raises(allhands.TimedOutError, "rank 1 "):
            dist.barrier(hasty)
        work = dist.all_reduce(x, group=aborted, async_op=True)
    meet()
    if RANK == 0:
        torch.cuda.synchronize()
        with raises(allhands.AbortedError, "rank 1 "):
            work.wait(CALL_TIMEOUT)
    else:
        aborted.abort()
    meet()


# The Python API


def new_team():
    team = allhands.world().duplicate()
    team.set_timeout(CALL_TIMEOUT.total_seconds())
    return team


@case
def api_on_tensors():
    team, side = new_team(), torch.cuda.Stream()
    with torch.cuda.stream(side):
        team.allreduce(x := late(data(RANK, MIB)))
        assert_equal(x, total(MIB))
        x = late(data(RANK, 1001))
    team.start.allreduce(x, y := torch.empty_like(x), stream=side).wait()
    assert_equal(y, total(1001))
    team.allreduce(x[:-1], x[1:])
    team.synchronize()
    assert_equal(x[1:], total(1001)[:-1])


@case
def api_paired_messages_in_a_graph():
    def step():
        y = torch.empty_like(x)
        for sender in range(SIZE):
            team.paired_send(x, PEER, tag=4) if sender == RANK else team.paired_recv(y, PEER, tag=4)
        return y

    team, x = new_team(), torch.zeros(70_000, device=GPU)
    graph, y = captured(step)
    for seed in 0, 2:
        x.copy_(data(seed + RANK, 70_000))
        graph.replay()
        assert_equal(y, data(seed + PEER, 70_000))


@case
def api_on_cupy_arrays():
    import cupy

    class OnlyDlpack:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    def new(count):
        return cupy.asarray(data(RANK, count, device="cpu").numpy())

    def check(array, expected):
        assert_equal(torch.from_numpy(array.get()), expected)

    team, stream = new_team(), cupy.cuda.Stream(non_blocking=True)
    with stream:
        team.allreduce(x := new(MIB))
        check(x, total(MIB))
        team.allgather(OnlyDlpack(new(9)), OnlyDlpack(y := new(SIZE * 9)), stream=stream)
        check(y, torch.cat([data(0, 9), data(1, 9)]))
    team.allreduce(OnlyDlpack(x := new(1001)))
    check(x, total(1001))
    with cupy.cuda.using_allocator(cupy.cuda.malloc_managed):
        managed = new(1001)
    team.allreduce(OnlyDlpack(managed))
    check(managed, total(1001))
    x = new(1001)
    if RANK == 0:
        team.send(x, 1, tag=5)
    else:
        assert team.recv(x, tag=5) == (0, x.nbytes)
    team.synchronize()
    check(x, data(0, 1001))


# Training


def model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(64, 512), nn.Tanh(), nn.Linear(512, 512), nn.Tanh(), nn.Linear(512, 7)).to(GPU)


def train(net, rows):
    """Takes some steps on these rows of each batch."""
    optimizer = torch.optim.SGD(net.parameters(), lr=0.05, momentum=0.9)
    for step in range(6):
        inputs, targets = data(step, 16 * SIZE, 64)[rows], data(100 + step, 16 * SIZE, 7)[rows]
        optimizer.zero_grad()
        nn.functional.mse_loss(net(inputs / 4), targets).backward()
        optimizer.step()


def check_training(net):
    """The two halves of each batch must give what the whole gives in one process."""
    untrained = model()
    train(alone := copy.deepcopy(untrained), slice(None))
    train(net, slice(16 * RANK, 16 * (RANK + 1)))
    for actual, expected, initial in zip(net.parameters(), alone.parameters(), untrained.parameters(), strict=True):
        assert (expected - initial).abs().max() > 1e-3
        assert_close(actual.full_tensor() if hasattr(actual, "full_tensor") else actual, expected, rtol=1e-4, atol=1e-5)


@case
def ddp():
    check_training(nn.parallel.DistributedDataParallel(model(), device_ids=[0], bucket_cap_mb=0.1))


@case
def ddp_with_a_hook():
    from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook

    net = nn.parallel.DistributedDataParallel(model(), device_ids=[0], find_unused_parameters=True, gradient_as_bucket_view=True)
    net.register_comm_hook(None, allreduce_hook)
    check_training(net)


@case
def fsdp2():
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    mesh, net = init_device_mesh(GPU.type, (SIZE,)), model()
    for module in *net[::2], net:
        fully_shard(module, mesh=mesh)
    check_training(net)


# The runner. A rank writes a file for each case, which has the traceback if the case has failed.


def verdict_file(folder, name, rank):
    return folder / f"{name}.{rank}"


def run_rank(folder, names):
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    torch.cuda.set_device(GPU)
    torch.zeros(1, device=GPU)
    store = dist.FileStore(str(folder / "store"), SIZE)
    store.set(f"started/{RANK}", "")
    store.wait([f"started/{PEER}"], timedelta(seconds=START_SECONDS))
    for name in names:
        faulthandler.dump_traceback_later(CASE_SECONDS, exit=True)
        verdict = ""
        try:
            keys = dist.PrefixStore(name, store)
            dist.init_process_group("allhands", store=keys, rank=RANK, world_size=SIZE, timeout=CALL_TIMEOUT, device_id=GPU)
            CASES[name]()
            dist.barrier()
            dist.destroy_process_group()
        except Exception:
            verdict = f"rank {RANK}: {traceback.format_exc()}"
        (draft := folder / f"draft.{RANK}").write_text(verdict)
        draft.rename(verdict_file(folder, name, RANK))
        if dist.is_initialized():
            dist.distributed_c10d._abort_process_group()
        while not verdict_file(folder, name, PEER).exists():
            time.sleep(0.005)
        # After a fault on the GPU this raises, and the next case gets new processes.
        torch.cuda.synchronize()


def run_pair(folder, allocator, names):
    """Gives a verdict on each case until a process ends, and at least on one."""
    env = {**os.environ, "ALLHANDS_SIZE": str(SIZE), "ALLHANDS_JOB": folder.name}
    if allocator:
        env["PYTORCH_CUDA_ALLOC_CONF"] = allocator
    command = [sys.executable, __file__, "--rank", folder, *names]
    ranks = [subprocess.Popen(command, env={**env, "ALLHANDS_RANK": str(rank)}) for rank in range(SIZE)]
    try:
        for name in names:
            files, began = [verdict_file(folder, name, rank) for rank in range(SIZE)], time.monotonic()
            while not all(map(Path.exists, files)) and time.monotonic() - began < START_SECONDS + CASE_SECONDS:
                if any(rank.poll() is not None and not file.exists() for rank, file in zip(ranks, files, strict=True)):
                    # The other rank may be about to say where it hangs.
                    time.sleep(1)
                    break
                time.sleep(0.01)
            verdicts = [
                file.read_text() if file.exists() else f"rank {index}: no verdict, and exit code {ranks[index].poll()}\n"
                for index, file in enumerate(files)
            ]
            yield "".join(verdicts), time.monotonic() - began
            if not all(map(Path.exists, files)) or any("CUDA error" in verdict for verdict in verdicts):
                return
        codes = [rank.wait(CASE_SECONDS) for rank in ranks]
        if any(codes):
            raise subprocess.CalledProcessError(max(codes, key=abs), "a rank's exit")
    finally:
        for rank in ranks:
            rank.kill()
            rank.wait()


def main(only=""):
    failures = 0
    for allocator, pattern in ALLOCATORS.items():
        names = [name for name in CASES if re.search(pattern, name) and re.search(only, name)]
        while names:
            with tempfile.TemporaryDirectory() as folder:
                try:
                    for verdict, seconds in run_pair(Path(folder), allocator, list(names)):
                        label = names.pop(0) + f" [{allocator}]" * bool(allocator)
                        print(f"{label} {'FAILED' if verdict else 'ok'} ({seconds:.1f} s)\n{verdict}", end="", flush=True)
                        failures += bool(verdict)
                except subprocess.SubprocessError as error:
                    print(f"exit FAILED: {error}", flush=True)
                    failures += 1
    print(f"{failures} failed" if failures else "all cases passed")
    return failures > 0


if __name__ == "__main__":
    sys.exit(run_rank(Path(sys.argv[2]), sys.argv[3:]) if sys.argv[1:2] == ["--rank"] else main(*sys.argv[1:]))
