"""Turns a signature into a function that runs wholly in C++.

A tiny call takes well under a microsecond, so even one Python frame would show. Each operator is
therefore declared as a function with no body. Its parameters are matched by name to the operator's
inputs, to the fields of its C++ options, or to the extras in call.cc, and bound in their order.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar, cast

from ranvier import _core

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])
P = ParamSpec("P")


@dataclass(frozen=True)
class Signature:
    """What `Function` in function.cc is built from."""

    name: str
    doc: str
    operator: str
    positional_count: int
    targets: dict[str, str]
    defaults: dict[str, object]


# Each function's parameters, with what C++ calls them.
_declared: dict[object, tuple[list[inspect.Parameter], dict[str, str]]] = {}


def _build(
    declaration: FunctionT,
    operator: str,
    renamed: dict[str, str],
    fixed: dict[str, object],
    parameters: list[inspect.Parameter] | None = None,
) -> FunctionT:
    parameters = parameters or list(inspect.signature(declaration).parameters.values())
    targets = {p.name: renamed.get(p.name, p.name) for p in parameters}
    defaults = {targets[p.name]: p.default for p in parameters if p.default is not p.empty}
    # This first line is where `help` and `inspect` find a built-in function's signature.
    plain = inspect.Signature([p.replace(annotation=p.empty) for p in parameters])
    signature = Signature(
        name=declaration.__name__,
        doc=f"{declaration.__name__}{plain}\n--\n\n{inspect.getdoc(declaration)}",
        operator=operator,
        positional_count=sum(p.kind is p.POSITIONAL_OR_KEYWORD for p in parameters),
        targets=targets,
        defaults=fixed | defaults,
    )
    function = _core.make_function(signature)
    _declared[function] = parameters, renamed
    return cast("FunctionT", function)


def native(declaration: FunctionT) -> FunctionT:
    """Implement a declaration with the C++ operator of the same name."""
    return _build(declaration, declaration.__name__, {}, {})


def native_like(model: FunctionT) -> Callable[[Callable[[], None]], FunctionT]:
    """The same for a declaration that leaves out its parameters, which are those of `model`."""
    parameters, renamed = _declared[model]
    return lambda declaration: _build(
        cast("FunctionT", declaration), declaration.__name__, renamed, {}, parameters
    )


def native_as(operator: str, /, **targets: str) -> Callable[[FunctionT], FunctionT]:
    """Implement it with an operator of another name. `groups="factor"` renames a parameter."""
    return lambda declaration: _build(declaration, operator, targets, {})


def native_with(
    operator: str, fixed: dict[str, object], /, **targets: str
) -> Callable[[FunctionT], FunctionT]:
    """The same, with the values of options that the declaration has no parameter for."""
    return lambda declaration: _build(declaration, operator, targets, fixed)


def native_activation(name: str, **parameters: str) -> Callable[[FunctionT], FunctionT]:
    """Implement a declaration with an activation. `alpha="slope"` says which parameter is which."""
    renamed = {parameter: f"activation.{field}" for field, parameter in parameters.items()}
    return lambda declaration: _build(declaration, "elementwise", renamed, {"activation": name})


def candidates(
    function: Callable[P, object], /, *args: P.args, **kwargs: P.kwargs
) -> dict[str, str | None]:
    """List the ways to compute `function(*args, **kwargs)`, without computing it.

    Each name maps to the reason why it refuses this call, or to None. Pass a name as `candidate=`
    to force it.
    """
    return _core.candidates(function, args, kwargs)
