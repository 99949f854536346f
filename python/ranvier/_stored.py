"""The layers' base classes, and the form in which layers are pickled.

Every later release must open what this one writes. So a pickle holds only public names, and the
keyword arguments of the layer's constructor. docs/python.md describes it.
"""

import copyreg
import operator
from collections.abc import Mapping, Sequence
from typing import Any

from ranvier import _core
from ranvier._core import Accumulate, Activation, Quantization
from ranvier._types import Array

VERSION = 1


def _plain(option: Any) -> object:
    """Return a copy of a valid option, without the types of NumPy or of a framework."""
    if option is None or isinstance(option, bool | Activation | Accumulate | Quantization):
        return option
    if isinstance(option, list | tuple):
        return tuple(_plain(item) for item in option)
    return str.__str__(option) if isinstance(option, str) else operator.index(option)


def _publish(cls: type) -> None:
    if cls.__module__.startswith("ranvier._") and not cls.__name__.startswith("_"):
        cls.__module__ = "ranvier"


def _reduce(layer: Any, tensors: Mapping[str, object]) -> tuple[object, ...]:
    attributes = dict(vars(layer))
    state = {
        "version": VERSION,
        "options": attributes.pop("_stored_options"),
        "tensors": tensors,
        "attributes": attributes,
    }
    return copyreg.__newobj__, (type(layer),), state  # type: ignore[attr-defined]


def _restore(layer: Any, state: Mapping[str, Any]) -> None:
    if state["version"] != VERSION:
        raise ValueError(
            f"{type(layer).__name__}: the pickle has version {state['version']!r}, but Ranvier "
            f"{_core.__version__} opens none above {VERSION}; use a later release"
        )
    arrays = {
        name: [_core.from_stored(**item) for item in stored]
        if isinstance(stored, list)
        else _core.from_stored(**stored)
        for name, stored in state["tensors"].items()
    }
    # The constructor of a user's subclass may take anything.
    ours: Any = next(cls for cls in type(layer).__mro__ if cls.__module__ == "ranvier")
    ours.__init__(layer, **arrays, **state["options"])
    vars(layer).update(state["attributes"])


class Layer(_core.Layer):
    """A convolution or a product. `options` and `residual` are arguments of its subclass."""

    def __init_subclass__(cls) -> None:
        _publish(cls)

    def __init__(
        self,
        operator: str,
        weight: Array,
        bias: Array | None,
        residual: bool | Quantization,
        options: Mapping[str, object],
        parameters: tuple[Array | None, ...] = (),
    ) -> None:
        super().__init__(operator, weight, bias, residual, options, parameters)
        given = {**options, "residual": residual}
        if operator.startswith("quantized_"):
            given["input_quantization"] = parameters[0]
        self._stored_options = {name: _plain(value) for name, value in given.items()}

    def __reduce__(self) -> tuple[object, ...]:
        # The input's scale and zero point are among the options.
        tensors = self._tensors().items()
        return _reduce(self, {name: t for name, t in tensors if not name.startswith("input_")})

    __setstate__ = _restore


class RecurrentLayer(_core.RecurrentLayer):
    """A recurrent network. `options` are arguments of its subclass."""

    def __init_subclass__(cls) -> None:
        _publish(cls)

    def __init__(self, operator: str, params: Sequence[Array], **options: Any) -> None:
        arguments: dict[str, Any] = {"nonlinearity": "tanh"} | options
        super().__init__(operator, params, **arguments)
        self._stored_options = {name: _plain(value) for name, value in options.items()}

    def __reduce__(self) -> tuple[object, ...]:
        return _reduce(self, {"params": self._params()})

    __setstate__ = _restore
