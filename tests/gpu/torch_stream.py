"""Allreduces of PyTorch tensors through the C ABI, triggered on PyTorch's stream as ProcessGroupUCC does it.

Usage: torch_stream.py CLIENT.so, where the library is built from torch_client.c.
"""

import ctypes
import multiprocessing
import sys
import threading

import torch

RANKS = 2
DATATYPES = {torch.float32: 11, torch.float16: 10, torch.bfloat16: 13}
Allgather = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)


def join(client, rank, table, barrier):
    def allgather(mine, everyones, size):
        table[rank] = ctypes.string_at(mine, size)
        barrier.wait()
        ctypes.memmove(everyones, b"".join(table[peer] for peer in range(RANKS)), size * RANKS)
        barrier.wait()

    join.callback = Allgather(allgather)
    client.join(rank, RANKS, join.callback, ctypes.c_void_p(torch.cuda.current_stream().cuda_stream))


def check_allreduces(client, rank):
    """Nothing here waits for the GPU before the last line, and each kernel is first used behind a held stream."""
    wrong = torch.zeros((), dtype=torch.int64, device="cuda")
    for step, (dtype, datatype) in enumerate(list(DATATYPES.items()) * 4):
        pattern = (torch.arange(1_000_003, device="cuda") + step) % 32
        torch.cuda._sleep(20_000_000 * (step % RANKS == rank))
        tensor = (pattern * (rank + 1)).to(dtype)
        client.allreduce(ctypes.c_void_p(tensor.data_ptr()), ctypes.c_size_t(tensor.numel()), datatype)
        wrong += (tensor != pattern * RANKS * (RANKS + 1) // 2).sum()
    assert wrong.item() == 0


def main(path, is_default_stream, rank, table, barrier):
    client = ctypes.CDLL(path)
    torch.zeros(1, device="cuda")
    with torch.cuda.stream(None if is_default_stream else torch.cuda.Stream()):
        join(client, rank, table, barrier)
        progress = threading.Thread(target=client.make_progress, daemon=True)
        progress.start()
        check_allreduces(client, rank)
    client.stop()
    progress.join()
    client.leave()


if __name__ == "__main__":
    with multiprocessing.Manager() as manager:
        for is_default_stream in True, False:
            shared = manager.dict(), manager.Barrier(RANKS)
            arguments = [(sys.argv[1], is_default_stream, rank, *shared) for rank in range(RANKS)]
            ranks = [multiprocessing.Process(target=main, args=args, daemon=True) for args in arguments]
            for process in ranks:
                process.start()
            for process in ranks:
                process.join(60)
            assert [process.exitcode for process in ranks] == [0] * RANKS
    print("PyTorch tensors ... ok")
