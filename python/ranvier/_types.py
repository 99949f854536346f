"""The types of arguments."""

from collections.abc import Sequence
from typing import Literal, TypeAlias, TypeVar

from ranvier._core import Accumulate, Activation, Quantization

# Anything that offers DLPack or the buffer protocol.
Array: TypeAlias = object
# A result is the same kind of array as the first input.
ArrayT = TypeVar("ArrayT")

PerAxis: TypeAlias = int | Sequence[int]
Padding: TypeAlias = int | Sequence[int | tuple[int, int]] | Literal["valid", "same", "same_lower"]
Algorithm: TypeAlias = Literal["auto", "direct", "winograd"]
Precision: TypeAlias = Literal["full", "tf32", "bfloat16"]
ActivationLike: TypeAlias = str | Activation
QuantizedStep: TypeAlias = tuple[Literal["quantize", "dequantize", "add", "mul"], Quantization]
Epilogue: TypeAlias = Sequence[ActivationLike | Accumulate | QuantizedStep]
