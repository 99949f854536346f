import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import assume, given
from hypothesis import strategies as st
from support import arrays

import ranvier as rv

TYPES = [torch.float32, torch.bfloat16, torch.float16, torch.int64, torch.bool]
MODES = ["constant", "reflect", "replicate", "circular"]


def shapes(low_rank, high_rank=4, low=1):
    return st.lists(st.integers(low, 4) | st.integers(5, 19), min_size=low_rank, max_size=high_rank)


def tensor(array):
    return torch.from_numpy(np.array(array, order="C"))


def check(name, *args, **kwargs):
    """Every candidate gives exactly PyTorch's result."""

    def for_torch(value):
        if isinstance(value, list):
            return [for_torch(item) for item in value]
        return tensor(value) if isinstance(value, np.ndarray) else value

    expected = getattr(F if hasattr(F, name) else torch, name)(*for_torch(list(args)), **kwargs)
    function = getattr(rv, name)
    for candidate, refusal in rv.candidates(function, *args, **kwargs).items():
        if refusal is None:
            result = for_torch(function(*args, **kwargs, candidate=candidate))
            torch.testing.assert_close(result, expected, rtol=0, atol=0, equal_nan=True)


def draw_indices(data, shape, size):
    return np.random.default_rng(data.draw(st.integers(0, 99))).integers(0, size, shape)


@given(shapes(1, low=0), st.lists(st.integers(0, 5), min_size=1, max_size=4), st.data())
def test_cat(isa, shape, sizes, data):
    dim = data.draw(st.integers(0, len(shape) - 1))
    parts = [data.draw(arrays([*shape[:dim], size, *shape[dim + 1 :]])) for size in sizes]
    check("cat", parts, dim)


@pytest.mark.parametrize("first", TYPES)
@pytest.mark.parametrize("second", TYPES)
def test_cat_promotes(first, second):
    x = torch.randn(5, 21) * 1000
    check("cat", [x.relu().to(first), torch.empty(0, dtype=first), x.to(second)], -1)


@pytest.mark.parametrize("mode", MODES)
@given(shapes(3, 5), st.data())
def test_pad(mode, shape, data):
    sizes = shape[:1:-1]
    pad = [data.draw(st.integers(-(n // 2), min(n - 1, 4))) for n in sizes for _ in range(2)]
    for n, before, after in zip(sizes, pad[::2], pad[1::2], strict=True):
        assume(n + before + after > 0)
        assume(mode != "circular" or max(before, after) <= n + min(before, after, 0))
    value = -np.inf if mode == "constant" else None
    check("pad", data.draw(arrays(shape)), pad, mode, value)


@given(shapes(3), st.integers(1, 4), st.data())
def test_shuffles(isa, shape, factor, data):
    *batch, channels, height, width = shape = [min(size, 9) for size in shape]
    check("channel_shuffle", data.draw(arrays([2, shape[0] * factor, *shape[1:]])), factor)
    check("pixel_shuffle", data.draw(arrays([*batch, channels * factor**2, height, width])), factor)
    wide = [*batch, channels, height * factor, width * factor]
    check("pixel_unshuffle", data.draw(arrays(wide)), factor)


@given(shapes(0, 3, low=0), st.lists(st.integers(0, 3), max_size=4), st.data())
def test_tile(shape, dims, data):
    check("tile", data.draw(arrays(shape)), dims)


@given(shapes(1, low=0), st.lists(st.integers(-40, 40), min_size=1, max_size=3), st.data())
def test_roll(shape, shifts, data):
    x = data.draw(arrays(shape))
    check("roll", x, shifts[0])
    check("roll", x, shifts, [data.draw(st.integers(-len(shape), len(shape) - 1)) for _ in shifts])


@given(shapes(1), st.integers(0, 9), st.data())
def test_indexing(isa, shape, count, data):
    x = data.draw(arrays(shape))
    dim = data.draw(st.integers(0, len(shape) - 1))
    positions = [count if d == dim else data.draw(st.integers(1, n)) for d, n in enumerate(shape)]
    index = draw_indices(data, positions, shape[dim])
    src = data.draw(arrays([size + 1 for size in positions]))
    check("gather", x, dim, index)
    check("scatter", x, dim, index, src)
    check("scatter_add", x.round(), dim, index, src.round())

    index = draw_indices(data, [count], shape[dim])
    check("index_select", x, dim, index)
    check("index_copy", x, dim, index, data.draw(arrays([*shape[:dim], count, *shape[dim + 1 :]])))


@given(shapes(0, 3, low=0), shapes(2, 2), st.data())
def test_embedding(shape, table, data):
    index = np.asarray(draw_indices(data, shape, table[0]))
    check("embedding", index, data.draw(arrays(table)), padding_idx=0)


@pytest.mark.parametrize("dtype", TYPES)
def test_every_type_and_special_values(isa, dtype):
    x = torch.randint(-2, 3, (2, 8, 6, 10)).to(dtype)
    if dtype.is_floating_point:
        x[0, 0, 0, :3] = torch.tensor([torch.nan, torch.inf, -torch.inf])
    elif dtype == torch.int64:
        x[0, 0, 0, 0] = 2**62 + 1
    index = torch.randint(0, 6, x.shape)
    check("pad", x, (1, 2, 3, -1), value=1)
    check("pixel_unshuffle", x, 2)
    check("tile", x, (2, 2))
    check("gather", x, 2, index)
    check("index_select", x, 1, index[0, 0, 0])
    check("scatter", x, 3, index, x)
    check("scatter", x, 1, index, 1)
    check("scatter_add", x, 2, index, x)


def test_tensors_of_rank_zero():
    one, zero = torch.tensor(1.5), torch.tensor(0)
    for x in (one, torch.randn(3)):
        for index in (zero, zero[None]):
            check("index_select", x, 0, index)
            check("gather", x, 0, index)
            check("scatter_add", x, 0, index, one)
            check("index_copy", x, 0, index, one)


def test_channels_last_is_kept():
    x = torch.randn(2, 8, 6, 4).contiguous(memory_format=torch.channels_last)
    for call in (
        lambda m: m.cat([x, x[:, :3]], 1),
        lambda m: m.cat([x, x.contiguous()], 1),
        lambda m: m.channel_shuffle(x, 2),
        lambda m: m.pixel_shuffle(x, 2),
        lambda m: m.pixel_unshuffle(x, 2),
        lambda m: m.roll(x, 1, 2),
    ):
        assert call(rv).stride() == call(torch).stride()
    assert rv.pad(x, (1, 1, 1, 1)).stride() == F.pad(x, (1, 1, 1, 1)).stride()


def test_long_rows_on_several_threads():
    rv.set_num_threads(3)
    x = torch.randn(2, 12, 70, 300)
    for image in (x, x.contiguous(memory_format=torch.channels_last)):
        check("cat", [image, image[:, :1], image], 1)
        check("pad", image, (3, 2, -1, 4), "reflect")
        check("index_select", image, 2, torch.randint(0, 70, (50,)))


def test_onnx_indices():
    x, index = torch.randn(4, 5, 6), torch.tensor([[-1, 0], [2, -5]])
    assert torch.equal(rv.index_select(x, 1, index, negative_indices=True), x[:, index])


def test_a_cache_is_updated_in_place():
    cache, new, at = torch.zeros(1, 4, 9, 16), torch.randn(1, 4, 2, 16), torch.tensor([7, 3])
    expected = cache.index_copy(2, at, new)
    assert rv.index_copy(cache, 2, at, new, out=cache) is cache
    assert torch.equal(cache, expected)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_narrow_sums_round_once(dtype):
    ones = torch.ones(4096, dtype=dtype)
    assert rv.scatter_add(ones[:1] * 0, 0, torch.zeros(4096, dtype=torch.int64), ones) == 4096


X = torch.zeros(2, 6, 4)
INDEX = torch.tensor([1, 6])


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: rv.cat([]), ValueError, r"cat: tensors\[0\] is missing"),
        (lambda: rv.cat([X, X[:, :2]]), ValueError, r"tensors\[1\] has the shape \(2, 2, 4\)"),
        (lambda: rv.cat([X[0, 0, 0]]), ValueError, "no dimensions"),
        (lambda: rv.cat([X], 3), ValueError, "dim is 3"),
        (lambda: rv.pad(X, (1,)), ValueError, "pad has 1 values"),
        (lambda: rv.pad(X, (-3, -2)), ValueError, "cannot cut more"),
        (lambda: rv.pad(X, (2**62, 2**62)), ValueError, "limit"),
        (lambda: rv.pad(X, (4, 0), "reflect"), ValueError, r"\(4, 0\) for dimension 2 of size 4"),
        (lambda: rv.pad(X, (5, 0), "circular"), ValueError, "only once"),
        (lambda: rv.pad(X, (1, 1), "replicate", 2), ValueError, "value is 2"),
        (lambda: rv.pad(INDEX, (1, 1), value=np.nan), ValueError, "int64 cannot hold"),
        (lambda: rv.channel_shuffle(X, 4), ValueError, "groups is 4"),
        (lambda: rv.pixel_shuffle(X, 2), ValueError, "upscale_factor is 2"),
        (lambda: rv.pixel_unshuffle(X, 0), ValueError, "downscale_factor is 0"),
        (lambda: rv.tile(X, (-1,)), ValueError, "dims is"),
        (lambda: rv.roll(X, (1, 2), 0), ValueError, r"shifts is \(1, 2\)"),
        (lambda: rv.embedding(INDEX, X[0]), ValueError, "embedding: input holds 6 .* from 0 to 5"),
        (lambda: rv.embedding(INDEX, X), ValueError, "weight has the shape"),
        (lambda: rv.embedding(INDEX, X[0], max_norm=1), ValueError, "max_norm"),
        (lambda: rv.embedding(INDEX, X[0], 6), ValueError, "padding_idx is 6"),
        (lambda: rv.index_select(X, 1, -INDEX), ValueError, "index holds -1"),
        (lambda: rv.index_select(X, 2, -INDEX, negative_indices=True), ValueError, "from -4 to 3"),
        (lambda: rv.gather(X, 0, X), TypeError, "index has the type float32"),
        (lambda: rv.gather(X, 0, INDEX), ValueError, r"index has the shape \(2,?\)"),
        (lambda: rv.scatter(X, 0, X.long(), X[:1]), ValueError, "src has the shape"),
        (lambda: rv.scatter(X, 0, X.long(), X.long()), TypeError, "src has the type int64"),
        (lambda: rv.index_copy(X, 1, INDEX, X), ValueError, r"must have \(2, 2, 4\)"),
    ],
)
def test_errors(call, error, text):
    with pytest.raises(error, match=text):
        call()
