"""Sizes that change from call to call, as Python code over the graph's integer inputs."""

import math
import struct
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias, cast

import torch
from torch.utils._sympy.printers import PythonPrinter

Size: TypeAlias = int | torch.SymInt
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def float_bits(value: float) -> int:
    """Return the bits of the float32 that is nearest to `value`."""
    try:
        return cast("int", struct.unpack("I", struct.pack("f", value))[0])
    except OverflowError:
        return float_bits(math.copysign(math.inf, value))


def symbols_in(value: object) -> set[object]:
    """Return the symbols that a number, a tensor's layout or a sequence of those depends on."""
    if isinstance(value, SYMBOLIC):
        return set(value.node.expr.free_symbols)
    if isinstance(value, torch.Tensor):
        value = (*value.shape, *value.stride())
    if isinstance(value, tuple | list):
        return set().union(*map(symbols_in, value))
    return set()


def source_of(value: object) -> str:
    """Return Python source for a number or a nested sequence of them."""
    if isinstance(value, SYMBOLIC):
        return str(PythonPrinter().doprint(value.node.expr))
    if isinstance(value, tuple | list):
        items = "".join(source_of(item) + ", " for item in value)
        return f"torch.Size(({items}))" if isinstance(value, torch.Size) else f"({items})"
    return repr(value)


def example_of(value: Any) -> Any:
    """Return a number's value in the call that is being compiled, with no guard on it."""
    return value.node.hint if isinstance(value, SYMBOLIC) else value


def function_of(symbols: Iterable[object], sources: Sequence[str]) -> Callable[..., Any]:
    """Compile expressions from `source_of` into one function of the symbols' values."""
    names = ", ".join(map(str, symbols))
    scope = {**globals(), "inf": math.inf, "nan": math.nan}
    # An fx graph cannot call a lambda.
    exec(f"def sizes({names}): return ({', '.join(sources)},)", scope)
    return cast("Callable[..., Any]", scope["sizes"])
