"""Recurrent networks, with the signatures of `torch.lstm` and its kin, and as layers.

`params` is PyTorch's flat list, such as `list(module.parameters())`. States that are None start as
zeros. `out` is a flat tuple (output, h_n) or (output, h_n, c_n), whose states may be those of `hx`.
"""

from collections.abc import Sequence
from typing import ClassVar, Literal

from ranvier._native import native, native_as, native_with
from ranvier._stored import RecurrentLayer
from ranvier._types import Array, ArrayT

__all__ = [
    "GRU",
    "LSTM",
    "RNN",
    "gru",
    "gru_backward",
    "lstm",
    "lstm_backward",
    "rnn_backward",
    "rnn_relu",
    "rnn_tanh",
]


@native_as("lstm", hx="states")
def lstm(
    input: ArrayT,
    hx: Sequence[Array] | None,
    params: Sequence[Array],
    has_biases: bool = True,
    num_layers: int = 1,
    dropout: float = 0.0,
    train: bool = False,
    bidirectional: bool = False,
    batch_first: bool = False,
    *,
    out: tuple[Array, Array, Array] | None = None,
    candidate: str | None = None,
) -> tuple[ArrayT, ArrayT, ArrayT]:
    """Run an LSTM from `hx = (h_0, c_0)`. Return the output, h_n and c_n."""


@native_as("gru", hx="states")
def gru(
    input: ArrayT,
    hx: Array | None,
    params: Sequence[Array],
    has_biases: bool = True,
    num_layers: int = 1,
    dropout: float = 0.0,
    train: bool = False,
    bidirectional: bool = False,
    batch_first: bool = False,
    *,
    out: tuple[Array, Array] | None = None,
    candidate: str | None = None,
) -> tuple[ArrayT, ArrayT]:
    """Run a GRU. Return the output and h_n."""


@native_as("rnn", hx="states")
def rnn_tanh(
    input: ArrayT,
    hx: Array | None,
    params: Sequence[Array],
    has_biases: bool = True,
    num_layers: int = 1,
    dropout: float = 0.0,
    train: bool = False,
    bidirectional: bool = False,
    batch_first: bool = False,
    *,
    out: tuple[Array, Array] | None = None,
    candidate: str | None = None,
) -> tuple[ArrayT, ArrayT]:
    """Run an Elman network with tanh. Return the output and h_n."""


@native_with("rnn", {"nonlinearity": "relu"}, hx="states")
def rnn_relu(
    input: ArrayT,
    hx: Array | None,
    params: Sequence[Array],
    has_biases: bool = True,
    num_layers: int = 1,
    dropout: float = 0.0,
    train: bool = False,
    bidirectional: bool = False,
    batch_first: bool = False,
    *,
    out: tuple[Array, Array] | None = None,
    candidate: str | None = None,
) -> tuple[ArrayT, ArrayT]:
    """Run an Elman network with relu. Return the output and h_n."""


@native
def lstm_backward(
    grad_output: Array | None,
    grad_h_n: Array | None,
    grad_c_n: Array | None,
    input: ArrayT,
    hx: Array | None,
    cx: Array | None,
    params: Sequence[Array],
    has_biases: bool = True,
    num_layers: int = 1,
    bidirectional: bool = False,
    batch_first: bool = False,
    *,
    out: tuple[Array, ...] | None = None,
    candidate: str | None = None,
) -> tuple[ArrayT, ...]:
    """Return `(grad_input, grad_hx, grad_cx, *grad_params)` for `lstm`.

    A gradient or a state that is None counts as zeros. The forward pass is run again.
    """


@native
def gru_backward(
    grad_output: Array | None,
    grad_h_n: Array | None,
    input: ArrayT,
    hx: Array | None,
    params: Sequence[Array],
    has_biases: bool = True,
    num_layers: int = 1,
    bidirectional: bool = False,
    batch_first: bool = False,
    *,
    out: tuple[Array, ...] | None = None,
    candidate: str | None = None,
) -> tuple[ArrayT, ...]:
    """Return `(grad_input, grad_hx, *grad_params)` for `gru`, as `lstm_backward` does."""


@native
def rnn_backward(
    grad_output: Array | None,
    grad_h_n: Array | None,
    input: ArrayT,
    hx: Array | None,
    params: Sequence[Array],
    has_biases: bool = True,
    num_layers: int = 1,
    bidirectional: bool = False,
    batch_first: bool = False,
    *,
    nonlinearity: Literal["tanh", "relu"] = "tanh",
    out: tuple[Array, ...] | None = None,
    candidate: str | None = None,
) -> tuple[ArrayT, ...]:
    """Return `(grad_input, grad_hx, *grad_params)` for `rnn_tanh` or `rnn_relu`."""


class _Gated(RecurrentLayer):
    _operator: ClassVar[str]

    def __init__(
        self,
        params: Sequence[Array],
        *,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        bidirectional: bool = False,
    ) -> None:
        super().__init__(
            self._operator,
            params,
            num_layers=num_layers,
            bias=bias,
            batch_first=batch_first,
            bidirectional=bidirectional,
        )


class LSTM(_Gated):
    """`lstm` with its own packed copy of the parameters: `y, (h, c) = layer(x, (h, c))`.

    The sizes, a projection's included, are those of the parameters.
    """

    _operator = "lstm"


class GRU(_Gated):
    """`gru` with its own packed copy of the parameters: `y, h = layer(x, h)`."""

    _operator = "gru"


class RNN(RecurrentLayer):
    """`rnn_tanh` or `rnn_relu` with its own packed copy of the parameters: `y, h = layer(x, h)`."""

    def __init__(
        self,
        params: Sequence[Array],
        *,
        num_layers: int = 1,
        nonlinearity: Literal["tanh", "relu"] = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        bidirectional: bool = False,
    ) -> None:
        super().__init__(
            "rnn",
            params,
            num_layers=num_layers,
            nonlinearity=nonlinearity,
            bias=bias,
            batch_first=batch_first,
            bidirectional=bidirectional,
        )
