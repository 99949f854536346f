"""Two ranks of the example under torchrun, on loopback."""

import os
import runpy
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

EXAMPLE = Path(__file__).parents[2] / "examples" / "data_parallel.py"

# The second step has DistributedDataParallel's final buckets, and updated weights.
STEPS = 2

RANK = f"""
import os, runpy, torch
model = runpy.run_path({str(EXAMPLE)!r})["train"]({STEPS})
torch.save([each.grad for each in model.parameters()], os.environ["RANK"] + ".pt")
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.mark.slow
def test_two_ranks_match_one_process_on_the_joined_batch(tmp_path):
    (tmp_path / "rank.py").write_text(RANK)
    inherited = {key: value for key, value in os.environ.items() if "NUM_THREADS" not in key}
    done = subprocess.run(
        [
            *(sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"),
            *("--rdzv-backend=static", "--master-addr=127.0.0.1", "--local-addr=127.0.0.1"),
            *(f"--master-port={free_port()}", "rank.py"),
        ],
        cwd=tmp_path,
        env=inherited | {"GLOO_SOCKET_IFNAME": "lo", "RANVIER_VERBOSE": "2"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr[-4000:]
    assert done.stdout.count("threads 1,") == 2
    assert "plan conv_backward_weights" in done.stderr

    example = runpy.run_path(str(EXAMPLE))
    model = example["make_model"]().double()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
    for step in range(STEPS):
        images, labels = example["make_batch"](step)
        optimizer.zero_grad()
        F.cross_entropy(model(images.double()), labels).backward()
        optimizer.step()
    expected = [each.grad.float() for each in model.parameters()]
    for rank in range(2):
        torch.testing.assert_close(torch.load(tmp_path / f"{rank}.pt"), expected)
