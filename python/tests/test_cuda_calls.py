"""Streams, memory, CUDA graphs, CuPy and errors."""

import pytest
import torch
import torch.nn.functional as F
from cuda_support import assert_matches, delay, needs_gpu, normal, widened

import ranvier as rv

pytestmark = needs_gpu


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


def chain(x, weight):
    """Several calls, with numbers, two results and scratch memory among them."""
    y, total = rv.layer_norm(rv.mul(x, 2.5), 256, skip=x, return_sum=True)
    y = rv.linear(rv.add(y, torch.tensor(1.0)), weight, activation="relu")
    return rv.add(rv.clamp(y, 0, 9), rv.mean(total))


def expected_of_chain(x, weight):
    x, weight = widened([x, weight])
    return F.linear(F.layer_norm(3.5 * x, (256,)) + 1, weight).clamp(0, 9) + 3.5 * x.mean()


def test_the_gpu_is_listed():
    assert rv.available_devices() == [
        "cpu",
        *(f"cuda:{index}" for index in range(torch.cuda.device_count())),
    ]


def test_work_follows_a_late_producer_and_the_host_does_not_wait():
    values, weight = normal(512, 256), normal(64, 256) / 16
    x, stream = torch.zeros_like(values), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        chain(x, weight)  # Loading a kernel or growing the allocator's pool can wait.
        delay()
        x.copy_(values)
        y = chain(x, weight)
        assert not stream.query()
    stream.synchronize()
    assert_matches(y, expected_of_chain(values, weight))


def test_a_cuda_graph_replays_with_new_values():
    x, weight = normal(512, 256), normal(64, 256) / 16
    layer = rv.Linear(torch.eye(64, device="cuda"))
    layer(chain(x, weight))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = layer(chain(x, weight))
    for _ in range(2):
        x.copy_(normal(512, 256))
        rv.mul(x, 7.0)
        graph.replay()
        assert_matches(y, expected_of_chain(x, weight))


def test_a_convolution_is_captured():
    x, weight = normal(2, 8, 12, 12), normal(8, 8, 3, 3)
    rv.conv2d(x, weight, activation="silu")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = rv.conv2d(x, weight, activation="silu")
    x.neg_()
    graph.replay()
    assert_matches(y, F.silu(F.conv2d(*widened([x, weight]))))


def test_results_are_pytorchs_own_and_keep_the_layout():
    x = normal(2, 8, 16, 16).contiguous(memory_format=torch.channels_last)
    for call in (rv.relu, lambda x: rv.max_pool2d(x, 2)):
        before = torch.cuda.memory_allocated()
        y = call(x)
        assert torch.cuda.memory_allocated() - before == y.nbytes
        assert y.is_contiguous(memory_format=torch.channels_last)
        assert y.untyped_storage().resizable()
        del y


def test_outputs_that_are_given():
    x, out = normal(4, 100), normal(100, 4).T
    expected = widened(x).softmax(1)
    version = out._version
    assert rv.softmax(x, 1, out=out) is out
    assert out._version > version
    assert_matches(out, expected)
    assert rv.relu(x, inplace=True) is x
    assert x.min() == 0


def test_each_candidate_can_be_forced():
    x = normal(6, 512)
    names = [name for name, refusal in rv.candidates(rv.softmax, x, 1).items() if refusal is None]
    assert names
    for name in names:
        assert_matches(rv.softmax(x, 1, candidate=name), widened(x).softmax(1))
    assert None in rv.candidates(rv.add, x, 2).values()


def test_only_tf32_rounds_its_operands():
    x, identity = normal(256, 256), torch.eye(256, device="cuda")
    assert torch.equal(rv.matmul(x, identity), x)
    for rounded in (
        rv.matmul(x, identity, precision="tf32"),
        rv.Linear(identity, precision="tf32")(x),
    ):
        torch.testing.assert_close(rounded, x, rtol=2**-10, atol=0)


def test_parameters_and_negated_views():
    x = torch.nn.Parameter(normal(3, 5))
    assert rv.relu(x).requires_grad
    with torch.no_grad():
        assert torch.equal(rv.relu(x), x.relu())
        assert torch.equal(rv.relu(x._neg_view()), (-x).relu())


def test_mixed_devices_are_refused():
    x = normal(4, 4)
    for call, message in [
        (lambda: rv.linear(x, x.cpu()), "linear: weight is on cpu, but input is on cuda:0"),
        (lambda: rv.add(x.cpu(), x), "add: other is on cuda:0, but input is on cpu"),
        (lambda: rv.add(x, x.cpu().numpy()), "add: other is on cpu"),
        (lambda: rv.relu(x, inplace=False, out=x.cpu()), "relu: out is on cpu"),
        (lambda: rv.Linear(x)(x.cpu()), "linear: .* is on cuda:0"),
        (lambda: rv.Linear(x.cpu())(x), "linear: .* is on cpu"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_what_a_gpu_lacks_is_refused():
    x = normal(2, 16, 4, 4)
    with pytest.raises(ValueError, match=r"interpolate: .*(GPU|CUDA|cuda)"):
        rv.interpolate(x, scale_factor=2)
    with pytest.raises(ValueError, match="blocked"):
        rv.reorder(x, "nChw16c")
    with pytest.raises(ValueError, match="accumulate step, so an output must be given"):
        rv.linear(x, x[0, 0], epilogue=["accumulate"])


def test_cupy_arrays(cupy):
    x, weight = normal(512, 256), normal(64, 256) / 16
    y = chain(cupy.from_dlpack(x), cupy.from_dlpack(weight))
    assert isinstance(y, cupy.ndarray)
    assert_matches(torch.from_dlpack(y), expected_of_chain(x, weight))


def test_cupy_strides(cupy):
    x = normal(2, 8, 6, 6, dtype=torch.float16).contiguous(memory_format=torch.channels_last)
    y = torch.from_dlpack(rv.relu(cupy.from_dlpack(x)))
    assert y.stride() == x.stride()
    assert torch.equal(y, x.relu())
    reversed_ = rv.relu(cupy.from_dlpack(x)[:, ::-1])
    assert torch.equal(torch.from_dlpack(reversed_), x.flip(1).relu())


def test_work_goes_on_cupys_stream(cupy):
    values = normal(64, 256)
    x = torch.zeros_like(values)
    array, stream = cupy.from_dlpack(x), cupy.cuda.Stream(non_blocking=True)
    torch.cuda.synchronize()
    with stream, torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
        rv.relu(array)
        delay()
        x.copy_(values)
    with stream:
        y = rv.relu(array)
    stream.synchronize()
    assert torch.equal(torch.from_dlpack(y), values.relu())


@pytest.mark.parametrize("torch_leads", [True, False])
def test_two_libraries_wait_for_each_other(cupy, torch_leads):
    values = normal(64, 256)
    x, zeros, out, copy = (torch.zeros_like(values) for _ in range(4))
    stream = cupy.cuda.Stream(non_blocking=True)
    ours, theirs = torch.cuda.Stream(), torch.cuda.ExternalStream(stream.ptr)
    if torch_leads:
        arguments = zeros, cupy.from_dlpack(x), cupy.from_dlpack(out)
    else:
        arguments, ours, theirs = (cupy.from_dlpack(zeros), x, out), theirs, ours
    torch.cuda.synchronize()
    for _ in range(2):  # The first time loads kernels, which can wait.
        x.zero_()
        out.zero_()
        torch.cuda.synchronize()
        with torch.cuda.stream(theirs):
            delay()
            x.copy_(values)
        with stream, torch.cuda.stream(ours if torch_leads else theirs):
            rv.add(*arguments[:2], out=arguments[2])
        with torch.cuda.stream(theirs):
            copy.copy_(out)
        torch.cuda.synchronize()
        assert torch.equal(copy, values)
