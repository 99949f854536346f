import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import arrays, assert_within, float64

import ranvier as rv

GATES = {"rnn_tanh": 1, "rnn_relu": 1, "gru": 3, "lstm": 4}


def layer_of(name, params, has_biases=True, num_layers=1, bidirectional=False, batch_first=False):
    kind = {"lstm": rv.LSTM, "gru": rv.GRU}.get(name, rv.RNN)
    extra = {"nonlinearity": name[4:]} if kind is rv.RNN else {}
    return kind(
        params,
        num_layers=num_layers,
        bias=has_biases,
        batch_first=batch_first,
        bidirectional=bidirectional,
        **extra,
    )


def flat(result):
    output, states = result
    return (output, *states) if isinstance(states, tuple) else result


def assert_close(actual, expected):
    for one, wanted in zip(actual, expected, strict=True):
        scale = wanted.nan_to_num(0, 0, 0).abs().max().clamp(min=1) if wanted.numel() else 1
        assert_within(one, wanted, 1e-5 * scale)


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("name", GATES)
@settings(max_examples=10)
@given(data=st.data())
def test_any_network_on_any_strides(isa, name, data):
    draw = data.draw
    steps, batch = draw(st.integers(1, 9)), draw(st.sampled_from([1, 2, 7, 30]))
    features, hidden = draw(st.integers(1, 40)), draw(st.sampled_from([2, 16, 19, 70]))
    layers, directions = draw(st.integers(1, 3)), draw(st.integers(1, 2))
    has_biases, batch_first, projects = (draw(st.booleans()) for _ in range(3))
    state = hidden // 2 if projects and name == "lstm" else hidden
    rows, cells = GATES[name] * hidden, layers * directions
    params = []
    for cell in range(cells):
        shapes = [(rows, features if cell < directions else directions * state), (rows, state)]
        shapes += [(rows,)] * 2 * has_biases + [(state, hidden)] * (state != hidden)
        params += [draw(arrays(shape)) for shape in shapes]
    for param in params:
        param *= 0.5 / np.sqrt(param.shape[-1])
    x = draw(arrays((batch, steps, features) if batch_first else (steps, batch, features)))
    hx = draw(arrays((cells, batch, state)))
    hx64 = float64(hx)
    if name == "lstm":
        hx = (hx, draw(arrays((cells, batch, hidden))))
        hx64 = (hx64, float64(hx[1]))

    options = (has_biases, layers, 0.0, False, directions == 2, batch_first)
    expected = getattr(torch, name)(float64(x), hx64, [float64(p) for p in params], *options)
    function = getattr(rv, name)
    for candidate, refusal in rv.candidates(function, x, hx, params, *options).items():
        if refusal is None:
            assert_close(function(x, hx, params, *options, candidate=candidate), expected)
    layer = layer_of(name, params, has_biases, layers, directions == 2, batch_first)
    assert_close(flat(layer(x, hx)), expected)


@pytest.mark.parametrize("shape", [(150, 3, 20), (2, 300, 20), (5, 20), (4, 0, 20)])
@pytest.mark.parametrize("kind", ["LSTM", "GRU", "RNN"])
def test_a_layer_replaces_a_module(kind, shape):
    options = {"num_layers": 2, "bidirectional": True}
    module = getattr(torch.nn, kind)(20, 72, **options)
    layer = getattr(rv, kind)(list(module.parameters()), **options)
    x = torch.randn(shape)
    with torch.no_grad():
        expected = flat(module.double()(x.double()))
    assert_close(flat(layer(x)), expected)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e30])
@pytest.mark.parametrize("name", ["rnn_tanh", "gru", "lstm"])
def test_a_special_value_stays_in_its_row(isa, name, value):
    rows = GATES[name] * 19
    params = [torch.randn(rows, 5) / 4, torch.randn(rows, 19) / 8]
    x, h = torch.randn(4, 3, 5), torch.randn(1, 3, 19)
    x[1, 2, 0] = value

    def run(library, convert):
        hx = (convert(h), convert(h)) if name == "lstm" else convert(h)
        weights = [convert(p) for p in params]
        return getattr(library, name)(convert(x), hx, weights, False, 1, 0.0, False, False, False)

    assert_close(run(rv, torch.clone), run(torch, float64))


def test_a_stream_keeps_its_states_in_place():
    module = torch.nn.LSTM(8, 24, num_layers=2).requires_grad_(False)
    layer = rv.LSTM(list(module.parameters()), num_layers=2)
    x, y = torch.randn(6, 2, 8), torch.empty(6, 2, 24)
    h, c = torch.zeros(2, 2, 24), torch.zeros(2, 2, 24)
    for step in range(6):
        _, states = layer(x[step : step + 1], (h, c), out=(y[step : step + 1], h, c))
        assert states[0] is h
    assert_close((y, h, c), flat(module.double()(x.double())))


def test_a_call_follows_the_weights_and_a_layer_does_not():
    params = [torch.randn(12, 3), torch.randn(12, 4)]
    x = torch.randn(50, 2, 3)
    layer = rv.GRU(params, bias=False)
    before = layer(x)[0]
    rv.gru(x, None, params, False)
    params[0].zero_()
    assert not rv.gru(x, None, params, False)[0].any()
    assert before.any()
    assert torch.equal(layer(x)[0], before)
    assert layer.nbytes >= 4 * sum(p.numel() for p in params)


def test_dropout_is_idle_outside_training():
    x, params = torch.randn(3, 1, 2), [torch.randn(2, 2)] * 4
    expected = rv.rnn_tanh(x, None, params, False, 2)[0]
    assert torch.equal(rv.rnn_tanh(x, None, params, False, 2, 0.5, False)[0], expected)
    assert torch.equal(rv.rnn_tanh(x, None, params, False, 2, 0.0, True)[0], expected)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize(
    ("layers", "bidirectional"), [(1, False), (3, False), (2, True), (4, True)]
)
@pytest.mark.parametrize("kind", ["LSTM", "GRU", "RNN"])
def test_16_bit_results_are_rounded_once(kind, layers, bidirectional, dtype):
    module = getattr(torch.nn, kind)(5, 19, layers, bidirectional=bidirectional).to(dtype)
    params = [each.detach().clone() for each in module.parameters()]
    x, name = torch.randn(12, 3, 5).to(dtype), {"RNN": "rnn_tanh"}.get(kind, kind.lower())
    expected = flat(module.double().requires_grad_(False)(x.double()))
    call = (x, None, params, True, layers, 0.0, False, bidirectional)
    results = [getattr(rv, name)(*call, candidate=each) for each in ("tiled", "reference")]
    for result in (*results, flat(layer_of(name, params, True, layers, bidirectional)(x))):
        for one, wanted in zip(result, expected, strict=True):
            assert one.dtype == dtype
            assert_within(one, wanted, 1e-5 + torch.finfo(dtype).eps / 2 * wanted.abs())


def test_a_16_bit_stream_may_keep_float32_states():
    layer = rv.GRU([each.detach().bfloat16() for each in torch.nn.GRU(5, 19).parameters()])
    x, state = torch.randn(6, 2, 5).bfloat16(), torch.zeros(1, 2, 19)
    _, expected = layer(x.float())
    for step in x:
        y, state = layer(step[None], state)
    assert (y.dtype, state.dtype) == (torch.bfloat16, torch.float32)
    assert_within(state, expected.double(), 1e-5)


def zeros(*shape):
    return np.zeros(shape, np.float32)


GOOD = [zeros(16, 3), zeros(16, 4), zeros(16), zeros(16)]


@pytest.mark.parametrize(
    ("change", "error", "text"),
    [
        ({"input": zeros(5, 2, 9)}, ValueError, "input has the shape .* take 3 features"),
        ({"input": zeros(3)}, ValueError, "input .* 2 or 3 dimensions"),
        ({"input": zeros(0, 2, 3)}, ValueError, "input .* at least one step"),
        ({"input": np.zeros((5, 2, 3), np.int64)}, TypeError, "input .*int64"),
        ({"hx": zeros(1, 2, 4)}, TypeError, "hx must be a pair"),
        ({"hx": (zeros(1, 2, 4), zeros(1, 3, 4))}, ValueError, "cx has the shape"),
        ({"params": GOOD[:3]}, ValueError, "params has 3 tensors, .* need 4, or 5"),
        ({"params": []}, ValueError, r"params\[0\] is missing"),
        ({"params": [*GOOD[:3], zeros(12)]}, ValueError, r"params\[3\] \(bias_hh_l0\) has"),
        ({"params": GOOD[::-1]}, ValueError, r"params\[0\] \(weight_ih_l0\) .* a matrix"),
        ({"num_layers": 0}, ValueError, "num_layers is 0"),
        ({"dropout": 0.5, "train": True}, ValueError, "dropout must be 0"),
    ],
)
def test_errors(change, error, text):
    with pytest.raises(error, match=f"^lstm: {text}"):
        rv.lstm(**{"input": zeros(5, 2, 3), "hx": None, "params": GOOD} | change)


def test_a_layer_checks_its_arguments():
    with pytest.raises(ValueError, match=r"^gru: params\[0\] \(weight_ih_l0\) has the shape"):
        rv.GRU(GOOD)
    with pytest.raises(ValueError, match=r"^rnn: nonlinearity .*tanh, relu"):
        rv.RNN(GOOD, nonlinearity="gelu")
    with pytest.raises(ValueError, match=r"^lstm: there are 1 outputs"):
        rv.LSTM(GOOD)(zeros(5, 2, 3), out=zeros(5, 2, 4))
