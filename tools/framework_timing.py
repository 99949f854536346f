"""Times a framework's model beside its export in Ranvier. Import this before the framework."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

import ranvier as rv
from ranvier._command._timing import time_in_turns

# MXNet reads this when it loads, and has no other way to set it.
THREADS = int(os.environ.setdefault("OMP_NUM_THREADS", "1"))


def race(framework: str, run: Callable[[], Any], path: Path, x: Any) -> None:
    """Check that `run` and the model in `path` agree on `x`, then print both times."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = THREADS
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = rv.onnx.session(path, options)
    feed = {session.get_inputs()[0].name: x}
    expected = run()
    actual = session.run(None, feed)[0]
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4 * np.abs(expected).max())
    theirs, ours = time_in_turns([run, lambda: session.run(None, feed)], seconds=5)
    print(
        f"{framework}: {theirs * 1e3:.1f} ms; Ranvier: {ours * 1e3:.1f} ms; "
        f"{theirs / ours:.2f}x, with OMP_NUM_THREADS={THREADS}"
    )
