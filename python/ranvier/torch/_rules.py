"""The table of what Ranvier can run: a rule for each function or method of PyTorch's.

A rule takes the builder and then PyTorch's own arguments, with a `Value` for each tensor. A call
that does not fit its signature is left to PyTorch, so it lists only the arguments that it honours.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])


@dataclass(frozen=True)
class Rule:
    """How to lower one target."""

    lower: Callable[..., Any]
    # If the result shares its input's memory, it is a view of it. Otherwise it wrote in place.
    views: bool
    # Any other rule leaves a call with an int8, uint8 or int32 tensor to PyTorch.
    takes_integers: bool


# By function, or by the name of a tensor's method or of an operator.
RULES: dict[object, Rule] = {}


def qualified_name(target: object) -> str:
    """Return "namespace::name" for one of `torch.ops`, and nothing for any other target."""
    return getattr(getattr(target, "overloadpacket", target), "_qualified_op_name", "")


def spellings(name: str) -> list[object]:
    """Return torch's function and the tensor's method of this name, and their in-place forms."""
    names = (name, name + "_")
    functions = [getattr(torch, each) for each in names if callable(getattr(torch, each, None))]
    return [*functions, *(each for each in names if hasattr(torch.Tensor, each))]


def rule(
    *targets: object, views: bool = False, takes_integers: bool = False
) -> Callable[[FunctionT], FunctionT]:
    """Register a rule. A string stands for all its `spellings`, ".name" for the method alone.

    "namespace::name" stands for all the overloads of an operator that may not be loaded yet.
    """

    def register(lower: FunctionT) -> FunctionT:
        for target in targets:
            if not isinstance(target, str) or "::" in target:
                keys = [target]
            else:
                keys = [target[1:]] if target.startswith(".") else spellings(target)
            RULES.update(dict.fromkeys(keys, Rule(lower, views, takes_integers or views)))
        return lower

    return register
