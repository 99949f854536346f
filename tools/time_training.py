"""Time a whole step of training through torch.compile, beside eager PyTorch and Inductor.

A step is the forward pass, the loss, the backward pass and fused SGD. Each contender runs in a
process of its own, so that its peak memory is its own, and they take turns a step at a time.
"""

import argparse
import multiprocessing
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

MODELS = ("resnet18", "resnet50", "mobilenet_v2", "bert")
# A name that ends in "-last" has channels-last weights and images.
PEERS = ("eager", "eager-last", "inductor", "inductor-last")


def load(name: str, batch: int) -> tuple[nn.Module, Tensor, Tensor]:
    torch.manual_seed(0)
    if name == "bert":
        from transformers import BertConfig, BertForSequenceClassification

        bert = BertForSequenceClassification(BertConfig())
        return bert, torch.randint(30000, (batch, 128)), torch.randint(2, (batch,))
    import torchvision

    model = torchvision.models.get_model(name)
    return model, torch.randn(batch, 3, 224, 224), torch.randint(1000, (batch,))


def make_step(name: str, contender: str, batch: int) -> Callable[[], float]:
    model, x, labels = load(name, batch)
    backend, _, layout = contender.partition("-")
    if layout and x.ndim == 4:
        last: Any = {"memory_format": torch.channels_last}
        model, x = model.to(**last), x.to(**last)
    optimizer = torch.optim.SGD(model.train().parameters(), lr=1e-4, momentum=0.9, fused=True)
    forward = model if backend == "eager" else torch.compile(model, backend=backend)

    def step() -> float:
        optimizer.zero_grad()
        output = forward(x)
        loss = F.cross_entropy(getattr(output, "logits", output), labels)
        loss.backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        return loss.item()

    return step


class Worker:
    """The contender of this process."""

    step: Callable[[], float]

    @staticmethod
    def start(name: str, contender: str, batch: int, threads: int) -> float:
        """Take the first step, which compiles, and return its loss."""
        torch.set_num_threads(threads)
        Worker.step = make_step(name, contender, batch)
        loss = Worker.step()
        Path("/proc/self/clear_refs").write_text("5")  # The peak of compiling does not count.
        return loss

    @staticmethod
    def measure() -> tuple[float, float]:
        """Return a step's milliseconds, and the process's peak in MiB."""
        start = time.perf_counter()
        Worker.step()
        milliseconds = 1e3 * (time.perf_counter() - start)
        peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
        return milliseconds, int(peak) / 1024


def compare(name: str, arguments: argparse.Namespace) -> None:
    context = multiprocessing.get_context("spawn")
    workers = {each: ProcessPoolExecutor(1, context) for each in ("ranvier", *arguments.peers)}
    losses = {
        each: worker.submit(Worker.start, name, each, arguments.batch, arguments.threads).result()
        for each, worker in workers.items()
    }
    if "eager" in losses:  # The others may draw other masks for dropout.
        torch.testing.assert_close(losses["ranvier"], losses["eager"], rtol=1e-4, atol=0)
    if arguments.pause:
        input("Compiled. Press Enter to start timing.\n")
    rounds = [
        {each: worker.submit(Worker.measure).result() for each, worker in workers.items()}
        for _ in range(arguments.rounds)
    ]
    times = {each: statistics.median(row[each][0] for row in rounds) for each in workers}
    for each, worker in workers.items():
        worker.shutdown()
        ratio, peak = times[each] / times["ranvier"], rounds[-1][each][1]
        print(f"{name:14}{each:14}{times[each]:8.0f} ms {ratio:6.2f}x {peak:7.0f} MiB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS)
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--pause", action="store_true", help="wait between compiling and timing")
    arguments = parser.parse_args()
    for name in arguments.models:
        compare(name, arguments)


if __name__ == "__main__":
    main()
