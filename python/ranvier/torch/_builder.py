"""Records Ranvier's operators on a tape, with PyTorch's types and symbolic sizes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, cast

import torch

from ranvier import _core
from ranvier.torch._sizes import SYMBOLIC, Size, example_of, float_bits, source_of

NARROW = (torch.bfloat16, torch.float16)
FLOATS = (torch.float32, *NARROW)
BYTES = (torch.int8, torch.uint8)
# Only some rules take these.
SMALL_INTEGERS = (*BYTES, torch.int32)
TYPES = {
    dtype: str(dtype).removeprefix("torch.")
    for dtype in (torch.float32, *NARROW, torch.int64, torch.bool, *SMALL_INTEGERS)
}

Number: TypeAlias = bool | int | float | torch.SymBool | torch.SymInt | torch.SymFloat


class UnsupportedError(Exception):
    """Says why a node is left to PyTorch."""


def require(condition: object, reason: str) -> None:
    """Leave the node to PyTorch unless `condition` holds."""
    if not condition:
        raise UnsupportedError(reason)


def fixed(value: Any) -> Any:
    """Return a float that may be symbolic as a plain one. Dynamo then guards on it."""
    return float(cast("float", value)) if isinstance(value, SYMBOLIC) else value


@dataclass(frozen=True)
class Quantized:
    """The integers that some floats were made from. The scale varies along `dim`."""

    values: "Value"
    scale: "Value"
    zero_point: "Value | None"
    dim: int | None


@dataclass(frozen=True)
class Value:
    """A tensor on the tape. A call's result has a type and a shape only once they are stated."""

    slot: int
    dtype: torch.dtype | None = None
    shape: tuple[Size, ...] = ()
    quantized: Quantized | None = None

    @property
    def rank(self) -> int:
        """The number of dimensions."""
        return len(self.shape)

    def like(self, other: "Value | torch.Tensor") -> "Value":
        """State that it has the type and the shape of `other`."""
        return replace(self, dtype=other.dtype, shape=tuple(other.shape))


class Builder:
    """One tape, with the expressions of its parameters."""

    def __init__(self, precision: str = "full") -> None:
        self.tape = _core.Tape()
        self.precision = precision
        # Each parameter's source, and its value in the call that is being compiled.
        self.parameters: dict[str, int] = {}
        # What PyTorch gives for the node that is being lowered, with no data.
        self.result: Any = None
        # The name of its function, without any mark of working in place.
        self.name = ""
        # Whether it may run under autocast, where the result's type says what its inputs become.
        self.autocast = False
        # Booleans that are true in a call whose results Ranvier does not get right.
        self.objections: list[Value] = []

    @property
    def dtype(self) -> torch.dtype:
        """The type of the node's result, or of the first of its results."""
        return (self.result if isinstance(self.result, torch.Tensor) else self.result[0]).dtype

    def input(self, example: torch.Tensor) -> Value:
        """Add an input."""
        return Value(self.tape.input()).like(example)

    def calls(
        self, operator: str, count: int, /, *inputs: Value | None, **options: object
    ) -> list[Value]:
        """Call an operator, and return its first `count` outputs."""
        require(all(isinstance(each, Value | None) for each in inputs), "an argument is no tensor")
        if operator.startswith(("conv", "matmul", "linear")) and "backward" not in operator:
            options["precision"] = self.precision
        slots = [-1 if each is None else each.slot for each in inputs]
        encoded = {name: self._encode(value) for name, value in options.items()}
        first = self.tape.call(operator, slots, encoded, count)
        return [Value(first + i) for i in range(count)]

    def call(self, operator: str, /, *inputs: Value | None, **options: object) -> Value:
        """Call an operator, and return its first output."""
        return self.calls(operator, 1, *inputs, **options)[0]

    def activate(self, value: Value, name: str, *parameters: Number | None) -> Value:
        """Apply an activation."""
        return self.call(
            "elementwise", value, activation=_core.Activation(name, *map(fixed, parameters))
        )

    def cast(self, value: Value | Number, dtype: torch.dtype) -> Value:
        """Return a tensor or a number as a tensor of this type."""
        if isinstance(value, Value) and value.dtype == dtype:
            return value
        # PyTorch wraps around where Ranvier saturates.
        require(dtype in TYPES and dtype not in SMALL_INTEGERS, f"it converts to {dtype}")
        if not isinstance(value, Value):
            value = self._scalar(value, torch.float32 if dtype in NARROW else dtype)
        if value.dtype == dtype:
            return value
        return Value(self.call("cast", value, dtype=TYPES[dtype]).slot, dtype, value.shape)

    def leave_to_pytorch_if(self, truths: Value) -> None:
        """Have PyTorch redo a call in which any of these booleans is true."""
        self.objections.append(self.call("any", truths))

    def autocasted(self, *values: Value) -> list[Value]:
        """Return the inputs of an operator that autocast runs in the type of its result."""
        return [
            self.cast(each, self.dtype)
            if self.autocast and each.dtype in (torch.float32, *NARROW)
            else each
            for each in values
        ]

    def arange(self, count: Size, start: Size = 0, step: Size = 1) -> Value:
        """Return `count` integers."""
        return Value(self.tape.arange(self._encode((start, count, step))), torch.int64, (count,))

    def reshape(self, value: Value, shape: Sequence[Size]) -> Value:
        """Give the same elements another shape."""
        return self._view("reshape", value, shape, shape)

    def expand(self, value: Value, shape: Sequence[Size]) -> Value:
        """Broadcast."""
        return self._view("expand", value, shape, shape)

    def permute(self, value: Value, order: Sequence[int]) -> Value:
        """Reorder the dimensions."""
        return self._view("permute", value, order, [value.shape[dim] for dim in order])

    def slice(self, value: Value, dim: int, start: Size, count: Size, step: Size = 1) -> Value:
        """Take `count` indices of a dimension. `start` may count from its end."""
        shape = list(value.shape)
        shape[dim] = count
        return self._view("slice", value, (dim % value.rank, start, count, step), shape)

    def _view(
        self, kind: str, value: Value, numbers: Sequence[Size], shape: Sequence[Size]
    ) -> Value:
        return Value(
            self.tape.view(kind, value.slot, self._encode(numbers)), value.dtype, tuple(shape)
        )

    def _scalar(self, number: Any, dtype: torch.dtype) -> Value:
        require(isinstance(number, Number), "an operand is neither a tensor nor a real number")
        convert: Any = {torch.float32: float_bits, torch.int64: int, torch.bool: bool}[dtype]
        encoded: object = int(convert(example_of(number)))
        if isinstance(number, SYMBOLIC):
            encoded = self._parameter(f"int({convert.__name__}({source_of(number)}))", encoded)
        return Value(self.tape.scalar(TYPES[dtype], encoded), dtype)

    def _parameter(self, source: str, example: Any) -> _core.Symbol:
        self.parameters.setdefault(source, example)
        return _core.Symbol(list(self.parameters).index(source))

    def _encode(self, value: object) -> object:
        require(not isinstance(value, Value), "an option is a tensor")
        if isinstance(value, tuple | list):
            return [self._encode(item) for item in value]
        if isinstance(value, torch.SymInt):
            varies = value.node.expr.free_symbols
            return (
                self._parameter(source_of(value), example_of(value))
                if varies
                else example_of(value)
            )
        return bool(value) if isinstance(value, torch.SymBool) else fixed(value)
