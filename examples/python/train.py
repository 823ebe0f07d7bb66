"""Trains a small character-level transformer on Python's own manual, with DDP, and goes on after a rank is killed.

    python examples/python/train.py --backend gloo
    python examples/python/train.py --kill-at 20

It starts its own ranks, because torchrun ends all of them when one dies. Going on needs torch 2.14.
"""

import argparse
import multiprocessing
import os
import signal
import sys
import tempfile
from pydoc_data.topics import topics

import allhands.torch
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

TEXT = torch.tensor(list("\n".join(topics.values()).encode("ascii", "ignore")))
CONTEXT = 32
WIDTH = 64
# Of all ranks together, so that the loss does not depend on their number.
BATCH = 48


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.characters = nn.Embedding(128, WIDTH)
        self.positions = nn.Parameter(torch.zeros(CONTEXT, WIDTH))
        layers = [nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, 0.0, batch_first=True, norm_first=True) for _ in range(2)]
        self.layers = nn.ModuleList(layers)
        self.head = nn.Linear(WIDTH, 128)

    def forward(self, text: Tensor) -> Tensor:
        state = self.characters(text) + self.positions
        mask = nn.Transformer.generate_square_subsequent_mask(CONTEXT)
        for layer in self.layers:
            state = layer(state, mask, is_causal=True)
        logits: Tensor = self.head(state)
        return logits


def train_step(model: nn.Module, optimizer: torch.optim.Optimizer, step: int) -> float:
    starts = torch.randint(len(TEXT) - CONTEXT, (BATCH,), generator=torch.Generator().manual_seed(step))
    mine = TEXT[starts[dist.get_rank() :: dist.get_world_size(), None] + torch.arange(CONTEXT + 1)]
    optimizer.zero_grad()
    loss = F.cross_entropy(model(mine[:, :-1]).flatten(0, 1), mine[:, 1:].flatten())
    loss.backward()  # type: ignore[no-untyped-call]
    dist.all_reduce(total := loss.detach())
    optimizer.step()
    return total.item() / dist.get_world_size()


def recover(model: nn.Module, optimizer: torch.optim.Optimizer, step: int) -> int:
    """Goes on without the lost ranks, from the state of the survivor that has come furthest."""
    while lost := allhands.torch.lost_ranks():
        try:
            dist.shrink_group(lost)
        except allhands.PeerLostError:
            continue
    steps = torch.empty(dist.get_world_size(), dtype=torch.int64)
    dist.all_gather_single(steps, torch.tensor([step]))
    states = [model.state_dict(), optimizer.state_dict()]
    dist.broadcast_object_list(states, int(steps.argmax()))
    model.load_state_dict(states[0])
    optimizer.load_state_dict(states[1])
    return int(steps.max())


def run_rank(rank: int, store: str, options: argparse.Namespace) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    dist.init_process_group(options.backend, f"file://{store}", rank=rank, world_size=options.ranks)
    model = Transformer()
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    parallel = DistributedDataParallel(model)
    step = 0
    while step < options.steps:
        if step == options.kill_at and rank == options.ranks - 1:
            os.kill(os.getpid(), signal.SIGKILL)
        try:
            loss = train_step(parallel, optimizer, step)
        except RuntimeError:
            if options.backend != "allhands" or not (lost := allhands.torch.lost_ranks()):
                raise
            del parallel
            step = recover(model, optimizer, step)
            parallel = DistributedDataParallel(model)
            if dist.get_rank() == 0:
                print(f"lost ranks {lost}; {dist.get_world_size()} go on", flush=True)
            continue
        if dist.get_rank() == 0:
            print(f"step {step}: loss {loss:.4f}", flush=True)
        step += 1
    dist.destroy_process_group()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--backend", default="allhands", choices=["allhands", "gloo"])
    parser.add_argument("--ranks", type=int, default=3, choices=[2, 3, 4])
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--kill-at", type=int, metavar="STEP", help="kill the last rank before this step")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        spawn = multiprocessing.get_context("spawn")
        ranks = [spawn.Process(target=run_rank, args=(rank, f"{folder}/store", options)) for rank in range(options.ranks)]
        for process in ranks:
            process.start()
        for process in ranks:
            process.join()
    return int(any(process.exitcode for process in ranks if process is not ranks[-1] or options.kill_at is None))


if __name__ == "__main__":
    sys.exit(main())
