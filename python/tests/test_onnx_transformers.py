"""Transformers and their operators in the ONNX Runtime provider, against the runtime alone."""

import itertools

import numpy as np
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator
from onnx_support import assert_same, check, fused_operators, model_of, options

import ranvier.onnx

LOWEST = float(np.finfo(np.float32).min)
BATCH, HEADS, SIZE = 3, 4, 8
WIDTH = HEADS * SIZE


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def normal(random):
    return lambda *shape: random.standard_normal(shape, np.float32)


def single(op, inputs, outputs=1, constants=(), opset=24, **attributes):
    """A model of one node, and its feed. An input that is None is left out."""
    domain, _, name = op.rpartition(".")
    names = ["" if array is None else f"input{i}" for i, array in enumerate(inputs)]
    arrays = {name: array for name, array in zip(names, inputs, strict=True) if name}
    fixed = {names[i]: arrays.pop(names[i]) for i in constants if names[i]}
    results = [f"output{i}" for i in range(outputs)] if isinstance(outputs, int) else outputs
    node = helper.make_node(name, names, results, domain=domain, **attributes)
    return model_of([node], arrays, filter(None, results), fixed, dynamic=True, opset=opset), arrays


def paddings(random, queries, keys):
    """Each form of com.microsoft's masks. Every query sees the first or the second key."""
    ends = random.integers(2, keys + 2, BATCH)
    forms = [ends, np.concatenate([ends, [0, 1, 0]])]
    for shape in (BATCH, keys), (BATCH, queries, keys):
        forms.append(random.integers(0, 3, shape))
        forms[-1][..., 0] = 1
    return [None, *(form.astype(np.int32) for form in forms)]


# A query that sees only padding has scores near -10000, which float32 holds to 1e-3.
PADDED_ROW_TOLERANCE = 1e-3


@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize(("queries", "past"), [(5, None), (5, 0), (3, 4), (1, 6)])
def test_attention_with_its_projection(random, normal, queries, past, causal):
    keys = queries + (past or 0)
    cache = None if past is None else normal(2, BATCH, HEADS, past, SIZE)
    biases = [None, normal(1, HEADS, queries, keys)] if past is None else [None]
    for mask, bias in itertools.product(paddings(random, queries, keys), biases):
        inputs = [normal(BATCH, queries, 6), normal(6, 3 * WIDTH) / 2, normal(3 * WIDTH)]
        case = single(
            "com.microsoft.Attention",
            [*inputs, mask, cache, bias],
            2,
            constants=[1, 2],
            num_heads=HEADS,
            unidirectional=causal,
        )
        starts_late = causal and not past and mask is not None and len(mask) > BATCH
        check(*case, tolerance=PADDED_ROW_TOLERANCE if starts_late else 1e-5)


def test_attention_with_narrower_values(normal):
    mask = np.array([[1], [0], [1]], np.int32)
    inputs = [normal(BATCH, 5, 6), normal(6, 76), normal(76), mask]
    settings = {"num_heads": HEADS, "qkv_hidden_sizes": [32, 32, 12], "scale": 0.1}
    check(*single("com.microsoft.Attention", inputs, **settings))


@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize(("queries", "new", "past"), [(5, 5, 0), (2, 7, 0), (3, 3, 4), (1, 1, 6)])
def test_multi_head_attention(random, normal, queries, new, past, causal):
    keys = new + past
    cache = [normal(BATCH, HEADS, past, SIZE) if past else None for _ in range(2)]
    masks = paddings(random, queries, keys)
    del masks[2]  # Starts are for the other operator.
    for mask, bias, shift in itertools.product(
        masks, [None, normal(BATCH, 1, queries, keys)], [None, normal(3 * WIDTH)]
    ):
        inputs = [normal(BATCH, length, WIDTH) for length in (queries, new, new)]
        inputs += [shift, mask, bias, *cache]
        settings = {"num_heads": HEADS, "unidirectional": causal}
        check(*single("com.microsoft.MultiHeadAttention", inputs, 3, **settings))


def test_multi_head_attention_on_split_keys(normal):
    keys, values = normal(2, BATCH, HEADS, 7, SIZE)
    inputs = [normal(BATCH, 2, WIDTH), keys, values, normal(3 * WIDTH)]
    check(*single("com.microsoft.MultiHeadAttention", inputs, num_heads=HEADS, scale=0.5))


@pytest.mark.parametrize("causal", [0, 1])
def test_queries_that_see_only_padding(normal, causal):
    mask = np.array([[0, 0, 1, 1], [0, 0, 0, 0], [1, 1, 1, 0]], np.int32)
    inputs = [*normal(3, BATCH, 4, WIDTH), None]
    op, settings = (
        "com.microsoft.MultiHeadAttention",
        {"num_heads": HEADS, "unidirectional": causal},
    )
    check(*single(op, [*inputs, mask], **settings), tolerance=PADDED_ROW_TOLERANCE)
    check(*single(op, [*inputs, mask], mask_filter_value=LOWEST, **settings))
    bias = np.where(mask, 0, LOWEST).astype(np.float32)[:, None, None].repeat(4, 2)
    check(*single(op, [*inputs, None, bias], **settings))
    split = normal(3, BATCH, HEADS, 4, SIZE)
    for hidden in bias, bias == 0, np.where(bias, -np.inf, 0).astype(np.float32):
        check(*single("Attention", [*split, hidden], is_causal=causal))


@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize("key_heads", [HEADS, 2])
@pytest.mark.parametrize(("queries", "new", "past"), [(5, 5, 0), (1, 7, 0), (3, 3, 4), (1, 2, 6)])
def test_standard_attention(normal, queries, new, past, key_heads, causal):
    cache = [normal(BATCH, key_heads, past, size) if past else None for size in (SIZE, 3)]
    keys = new + past
    masks = [None, normal(queries, keys), normal(BATCH, 1, queries, keys) > 0]
    split = [(HEADS, queries, SIZE), (key_heads, new, SIZE), (key_heads, new, 3)]
    for mask in masks:
        inputs = [normal(BATCH, *shape) for shape in split]
        check(*single("Attention", [*inputs, mask, *cache], 3, opset=23, is_causal=causal))
        if not past:
            ends = np.array([new, 1, new - 2])
            check(*single("Attention", [*inputs, mask, None, None, ends], is_causal=causal))
        inputs = [normal(BATCH, length, heads * size) for heads, length, size in split]
        settings = {"q_num_heads": HEADS, "kv_num_heads": key_heads, "scale": 0.2}
        check(*single("Attention", [*inputs, mask, *cache], 3, is_causal=causal, **settings))


def test_a_short_mask_hides_the_last_keys(normal):
    """The standard allows this, and the runtime alone does not."""
    for mask in normal(5, 3), normal(5, 3) > -1:
        model, feed = single("Attention", [*normal(3, BATCH, HEADS, 5, SIZE), mask])
        session = ranvier.onnx.session(model.SerializeToString(), options())
        assert_same(session.run(None, feed), ReferenceEvaluator(model).run(None, feed))


@pytest.mark.parametrize("masked", [False, True])
def test_attention_with_its_batch_and_heads_merged(normal, masked):
    """As older exports of BART and Whisper have it."""
    node = helper.make_node
    nodes = []
    for name in "qkv":
        nodes += [
            node("Transpose", [name], [f"{name}_heads"], perm=[0, 2, 1, 3]),
            node("Reshape", [f"{name}_heads", "matrices"], [f"{name}_merged"]),
        ]
    nodes += [
        node("Transpose", ["k_merged"], ["k_turned"], perm=[0, 2, 1]),
        node("MatMul", ["q_merged", "k_turned"], ["scores"]),
        node("Reshape", ["scores", "apart"], ["scores_apart"]),
        node("Add", ["scores_apart", "mask"], ["sum"]),
        node("Reshape", ["sum", "matrices"], ["masked"]),
    ][: 5 if masked else 2]
    nodes += [
        node("Softmax", ["masked" if masked else "scores"], ["weights"]),
        node("MatMul", ["weights", "v_merged"], ["mixed"]),
        node("Reshape", ["mixed", "apart"], ["mixed_apart"]),
        node("Transpose", ["mixed_apart"], ["rows"], perm=[0, 2, 1, 3]),
        node("Reshape", ["rows", "joined"], ["features"]),
        node("Relu", ["features"], ["y"]),
    ]
    shapes = {
        "matrices": [BATCH * HEADS, 5, -1],
        "apart": [BATCH, HEADS, 5, -1],
        "joined": [0, 5, -1],
    }
    feed = dict(zip("qkv", normal(3, BATCH, 5, HEADS, SIZE), strict=True))
    feed["mask"] = normal(BATCH, 1, 5, 5)
    model = model_of(nodes, feed, ["y"], {name: np.array(shape) for name, shape in shapes.items()})
    check(model, feed)
    assert not {"softmax", "matmul", "cast"} & set(fused_operators(model, feed))


def test_other_attention_is_left_to_the_runtime(normal):
    inputs = normal(3, BATCH, HEADS, 5, SIZE)
    check(*single("Attention", inputs, softcap=2.0), left=["Attention"])
    check(*single("Attention", inputs, 4), left=["Attention"])


@pytest.mark.parametrize("skip", [(BATCH, 5, WIDTH), (1, 5, WIDTH), (5, WIDTH)])
@pytest.mark.parametrize("kind", ["", "Simplified"])
def test_norms_with_a_skip(normal, kind, skip):
    for count, outputs in itertools.product(range(1, 3 if kind else 4), [1, ["y", "", "", "sum"]]):
        inputs = [normal(BATCH, 5, WIDTH), normal(*skip), *normal(count, WIDTH)]
        check(*single(f"com.microsoft.Skip{kind}LayerNormalization", inputs, outputs, epsilon=0.1))


def test_embeddings_with_a_norm(random, normal):
    def ids(limit, batch=BATCH):
        return random.integers(limit, size=(batch, 5), dtype=np.int32)

    for segments, mask, positions in itertools.product(
        [None, ids(2)], [None, ids(2)], [None, ids(9), ids(9, 1)]
    ):
        tables = [
            normal(20, WIDTH),
            normal(9, WIDTH),
            None if segments is None else normal(2, WIDTH),
        ]
        inputs = [ids(20), segments, *tables, *normal(2, WIDTH), mask, positions]
        check(*single("com.microsoft.EmbedLayerNormalization", inputs, 3, constants=range(2, 7)))


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("rotated", [0, 4])
@pytest.mark.parametrize("shape", [(BATCH, 5, WIDTH), (BATCH, HEADS, 5, SIZE)])
def test_rotary_embeddings(random, normal, shape, rotated, interleaved):
    x, caches = normal(*shape), normal(2, 12, (rotated or SIZE) // 2)
    positions = random.integers(12, size=(BATCH, 5))
    settings = {"interleaved": interleaved, "rotary_embedding_dim": rotated, "num_heads": HEADS}
    check(*single("RotaryEmbedding", [x, *caches, positions], constants=[1, 2], **settings))
    check(*single("RotaryEmbedding", [x, *caches[:, positions]], **settings))
    if not rotated:
        del settings["num_heads"]
    for given in positions, np.array([6]):
        check(*single("com.microsoft.RotaryEmbedding", [x, given, *caches], **settings))


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhid,bhjd->bhij", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("bld, dhk -> bhlk", [(2, 3, 4), (4, 5, 6)]),
        ("bqhd,hdo->bqo", [(2, 3, 4, 5), (4, 5, 6)]),
        ("i,j->ji", [(3,), (4,)]),
        ("i,i", [(5,), (5,)]),
        ("ba", [(3, 4)]),
        ("aB,Bc", [(3, 4), (4, 2)]),
        ("ijk->ki", [(2, 3, 4)]),
        ("ij,kl->", [(2, 3), (4, 5)]),
        ("ab,bc,cd,a->da", [(2, 3), (3, 4), (4, 5), (2,)]),
        ("...ij,...jk", [(2, 1, 3, 4), (1, 5, 4, 6)]),
        ("i...,i...->...i", [(3, 2, 4), (3, 1, 4)]),
        ("bij,bjk->bik", [(1, 3, 4), (2, 4, 5)]),
        ("ij,jk->ik", [(3, 0), (0, 2)]),
        (",ij->ij", [(), (2, 3)]),
    ],
)
def test_einsum(normal, equation, shapes):
    inputs = [np.asarray(normal(*shape)) for shape in shapes]
    check(*single("Einsum", inputs, equation=equation))


def test_a_diagonal_is_left_to_the_runtime(normal):
    check(*single("Einsum", [normal(3, 3)], equation="ii->i"), left=["Einsum"])


def test_gelu_with_a_bias(normal):
    x, bias = normal(BATCH, 5, WIDTH), normal(WIDTH)
    check(*single("com.microsoft.BiasGelu", [x, bias]))
    check(*single("com.microsoft.FastGelu", [x, bias]))
    check(*single("com.microsoft.FastGelu", [x]))


@pytest.mark.parametrize("flags", list(itertools.product([0, 1], repeat=4)))
def test_fused_matmul(normal, flags):
    def stored(matrices, transposed, batch_second):
        matrices = matrices.swapaxes(-1, -2) if transposed else matrices
        return np.moveaxis(matrices, -2, 0) if batch_second else matrices

    inputs = [stored(normal(2, 3, 4, 5), *flags[:2]), stored(normal(2, 3, 5, 6), *flags[2:])]
    settings = dict(zip(["transA", "transBatchA", "transB", "transBatchB"], flags, strict=True))
    check(*single("com.microsoft.FusedMatMul", inputs, alpha=0.3, **settings))
