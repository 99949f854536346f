"""The example for Ray Data, on a local instance.

Ray probes other addresses as it starts, so it only ever runs in a network namespace that has
nothing but loopback.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[3] / "examples" / "ray_inference.py"

# Two actors and the tasks that feed them need three CPUs, whatever the machine has.
DRIVER = f"""
import runpy, socket
assert [name for _, name in socket.if_nameindex()] == ["lo"], "the namespace is not empty"
import ray
ray.init("local", num_cpus=3, include_dashboard=False, object_store_memory=2**27)
runpy.run_path({str(EXAMPLE)!r}, run_name="__main__")
ray.shutdown()
"""


def run_offline(*command, **options):
    isolate = ["unshare", "--net", "--map-root-user"]
    with_loopback = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    return subprocess.run(
        [*isolate, *with_loopback, *command], capture_output=True, text=True, **options
    )


def test_actors_match_the_driver_on_one_thread_each():
    try:
        run_offline("true", check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        pytest.skip(f"no network namespace can be made: {getattr(error, 'stderr', error)}")
    inherited = {key: value for key, value in os.environ.items() if "NUM_THREADS" not in key}
    # Not pytest's folder, whose path is too long for a socket.
    with tempfile.TemporaryDirectory() as folder:
        settings = {
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_TMPDIR": folder,
            "HOME": folder,  # Ray writes a token there.
            # On every system, this has Ray use loopback and not the address of the host's name.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_agent_register_timeout_ms": "180000",
        }
        done = run_offline(sys.executable, "-c", DRIVER, env=inherited | settings, timeout=300)
    assert done.returncode == 0, done.stderr
    assert "256 images; threads for each actor: 1" in done.stdout
