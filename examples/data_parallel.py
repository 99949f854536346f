"""Train a small CNN on several processes, each of which runs both passes in Ranvier.

torchrun --nproc-per-node 2 examples/data_parallel.py
"""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

import ranvier as rv

BATCH = 32


def make_model() -> nn.Module:
    """Return the same network each time. Unlike batch norm, group norm ignores the batch."""
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1),
        nn.GroupNorm(4, 16),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(16 * 4 * 4, 8),
    )


def make_batch(step: int) -> tuple[Tensor, Tensor]:
    """Return noisy images that have one bright row, and the numbers of those rows."""
    random = torch.Generator().manual_seed(step)
    rows = torch.randint(8, (BATCH,), generator=random)
    return torch.randn(BATCH, 1, 8, 8, generator=random) + F.one_hot(rows, 8).view(
        -1, 1, 8, 1
    ), rows


def train(steps: int) -> nn.Module:
    """Return the trained model, which still has the last step's gradients."""
    dist.init_process_group("gloo")
    rank, ranks = dist.get_rank(), dist.get_world_size()
    model = make_model()
    compiled = DistributedDataParallel(torch.compile(model, backend="ranvier"))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
    for step in range(steps):
        images, labels = (whole.chunk(ranks)[rank] for whole in make_batch(step))
        optimizer.zero_grad()
        loss = F.cross_entropy(compiled(images), labels)
        loss.backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        if step % 20 == 0:
            print(f"rank {rank}, threads {rv.get_num_threads()}, step {step}: loss {loss:.3f}")
    dist.destroy_process_group()
    return model


if __name__ == "__main__":
    train(101)
