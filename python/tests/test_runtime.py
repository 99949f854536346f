"""Settings, the log, the cache, threads and fork."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import run_python

import ranvier as rv

SETTINGS = [
    ("RANVIER_NUM_THREADS", rv.set_num_threads, rv.get_num_threads, 3, -1),
    ("RANVIER_MAX_ISA", rv.set_max_isa, rv.get_isa, rv.supported_isas()[0], "mmx"),
    ("RANVIER_BACKEND", rv.set_backend, rv.get_backend, "reference", "gpu"),
    ("RANVIER_TUNING", rv.set_tuning, rv.get_tuning, "on", "fast"),
    ("RANVIER_ALGORITHM", rv.set_algorithm, rv.get_algorithm, "direct", "fft"),
    ("RANVIER_CACHE_BYTES", rv.set_cache_bytes, rv.get_cache_bytes, 12345, -5),
    ("RANVIER_VERBOSE", rv.set_verbose, rv.get_verbose, 2, 7),
]


@pytest.mark.parametrize(
    ("variable", "setter", "getter", "good", "bad"), SETTINGS, ids=[row[0] for row in SETTINGS]
)
def test_a_bad_setting_or_variable_is_an_error(variable, setter, getter, good, bad):
    setter(good)
    with pytest.raises(ValueError, match=f"{setter.__name__}.*{bad}"):
        setter(bad)
    assert getter() == good

    done = run_python("x = np.ones((1, 1, 3), 'f'); rv.conv1d(x, x)", **{variable: str(bad)})
    message = done.stderr.splitlines()[-1]
    assert message.startswith("ValueError")
    assert variable in message
    assert str(bad) in message


def test_each_setting_starts_from_its_variable():
    code = "".join(f"print(rv.{getter.__name__}())\n" for _, _, getter, _, _ in SETTINGS)
    variables = {variable: str(good) for variable, _, _, good, _ in SETTINGS}
    done = run_python(code, **variables)
    assert done.stdout.split() == list(variables.values()), done.stderr


def test_the_log_says_what_ran_and_why_others_refused(capfd):
    x, w = torch.randn(1, 8, 9, 9), torch.randn(8, 8, 2, 2)
    refusals = rv.candidates(rv.conv2d, x, w, stride=3)
    assert list(refusals.items())[-1] == ("reference", None)
    name, reason = next((name, reason) for name, reason in refusals.items() if reason)
    with pytest.raises(ValueError, match=name):
        rv.conv2d(x, w, stride=3, candidate=name)

    rv.set_cache_bytes(0)
    rv.conv2d(x, w, stride=3)
    assert capfd.readouterr().err == ""
    rv.set_verbose(1)
    rv.conv2d(x, w, stride=3, candidate="reference")
    (line,) = capfd.readouterr().err.splitlines()
    assert "conv2d" in line
    assert "reference" in line
    rv.set_verbose(2)
    rv.conv2d(x, w, stride=3)
    assert reason in capfd.readouterr().err


def test_calls_that_differ_in_one_field_do_not_share_a_plan():
    x, w = torch.randn(1, 8, 9, 9), torch.randn(8, 8, 3, 3)
    variants = [
        {},
        {"activation": "leaky_relu"},
        {"activation": rv.Activation("leaky_relu", 0.5)},
        {"padding": [(1, 0), 0]},
        {"padding": [(0, 1), 0]},
        {"stride": (1, 2)},
        {"stride": (2, 1)},
    ]
    cached = [rv.conv2d(x, w, **options) for options in variants]
    rv.set_cache_bytes(0)
    for options, y in zip(variants, cached, strict=True):
        assert torch.equal(rv.conv2d(x, w, **options), y)


def test_the_cache_stays_within_its_bound():
    rv.set_cache_bytes(100_000)
    w = torch.ones(4, 4, 3)
    for width in range(3, 1000):
        rv.conv1d(torch.ones(1, 4, width), w)
    assert 0 < rv.get_cache_bytes_used() <= 100_000


def test_one_layer_on_many_threads_gives_the_serial_bits():
    x, w = rv.reorder(torch.randn(2, 32, 28, 28), "nhwc"), torch.randn(32, 32, 3, 3)
    rv.set_num_threads(1)
    expected = rv.Conv2d(w)(x)
    rv.set_num_threads(3)
    with ThreadPoolExecutor(1) as maker:
        layer = maker.submit(rv.Conv2d, w).result()
    with ThreadPoolExecutor(4) as pool:
        assert all(torch.equal(y, expected) for y in pool.map(layer, [x] * 32))


@pytest.mark.parametrize("as_layer", [False, True])
def test_a_call_releases_the_gil(as_layer):
    # NumPy arrays, since torch's own methods release the GIL.
    a = torch.randn(400, 400).numpy()
    call = rv.Linear(a) if as_layer else lambda x: rv.linear(x, a)
    call(a)
    go, ran = threading.Event(), []
    other = threading.Thread(target=lambda: ran.append(go.wait()))
    interval = sys.getswitchinterval()
    # The other thread now runs only if this one lets go.
    sys.setswitchinterval(1000)
    try:
        other.start()
        go.set()
        overlapped = any(call(a) is not None and ran for _ in range(200))
    finally:
        sys.setswitchinterval(interval)
        other.join()
    assert overlapped


FORK = """
import itertools, os, signal, threading
a = np.ones((400, 400), 'f')
rv.set_num_threads(2)
rv.matmul(a, a)

def plan():
    for n in itertools.count():
        rv.matmul(a[: n % 7 + 1, : n % 399 + 1], a[: n % 399 + 1, :5])

threading.Thread(target=plan, daemon=True).start()
for _ in range(20):
    if (child := os.fork()) == 0:
        signal.alarm(20)
        right = (rv.matmul(a, a) == 400).all()
        os._exit(0 if right and len(os.listdir('/proc/self/task')) > 1 else 1)
    assert os.waitpid(child, 0)[1] == 0
"""


def test_a_forked_child_runs_with_threads():
    done = run_python(FORK, OPENBLAS_NUM_THREADS="1")
    assert done.returncode == 0, done.stderr


DAEMON = """
import threading, time
a = np.ones((100, 100), 'f')

def work():
    while True:
        rv.matmul(a, a)

threading.Thread(target=work, daemon=True).start()
time.sleep(0.05)
"""


def test_python_exits_cleanly_during_a_call_on_a_daemon_thread():
    done = run_python(DAEMON)
    assert (done.returncode, done.stderr) == (0, "")
