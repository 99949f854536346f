"""The copies of weights that `freeze` takes, and the graphs that hold them.

Only if a call is one traced graph are all of its writes known. Otherwise code that this graph does
not show may update a buffer, which leaves no trace, or a parameter, which changes its version.
"""

import sys
import weakref
from collections.abc import Callable, MutableMapping, Sequence
from dataclasses import dataclass
from itertools import compress
from types import FrameType
from typing import Any, TypeAlias

import torch
import torch.nn.functional as F
from torch import fx
from torch._dynamo import eval_frame
from torch.utils.weak import WeakIdKeyDictionary

from ranvier import _core
from ranvier.torch._alignment import aligned
from ranvier.torch._lowering import example

Constants: TypeAlias = Sequence[_core.Constant | None]


@dataclass(frozen=True)
class Freezing:
    """The weights that a traced graph does not write to, and whether it ends in a graph break."""

    weights: set[fx.Node]
    breaks: bool


def _version_of(weight: torch.Tensor) -> int:
    return 0 if weight.is_inference() else weight._version


def _is_for_linear(weight: fx.Node) -> bool:
    """Such a weight is copied straight into its kernel's layout, which saves a second copy."""
    return all(user.target is F.linear and user.args[1:2] == (weight,) for user in weight.users)


class _Snapshots:
    """Each weight as it was when first used. Graphs for other sizes share it."""

    def __init__(self) -> None:
        self._taken: MutableMapping[torch.Tensor, dict[object, tuple[int, _core.Constant]]] = (
            WeakIdKeyDictionary()
        )
        # What was made from them, by its maker.
        self.graphs: MutableMapping[object, dict[object, Any]] = weakref.WeakKeyDictionary()

    def clear(self) -> None:
        """Drop every snapshot."""
        self._taken.clear()
        self.graphs.clear()

    def of(self, weight: torch.Tensor, *, up_to_date: bool, for_linear: bool) -> _core.Constant:
        """Return the weight's snapshot, which is taken now if it has none."""
        # Assigning to `.data` can give the same object another form.
        forms = self._taken.setdefault(weight, {})
        form, version = (weight.shape, weight.dtype), _version_of(weight)
        if form not in forms or (up_to_date and forms[form][0] != version):
            forms[form] = version, _core.Constant(aligned(weight.detach()), for_linear)
        return forms[form][1]


_by_compilation: weakref.WeakKeyDictionary[object, _Snapshots] = weakref.WeakKeyDictionary()
_unowned = _Snapshots()
_DYNAMO = vars(eval_frame)
_CALLS_OF_A_MODULE = (
    torch.nn.Module._wrapped_call_impl.__code__,
    torch.nn.Module._call_impl.__code__,
)


def _only_passes_on(frame: FrameType) -> bool:
    """Return whether this is PyTorch's way into a module, with none of the user's code on it."""
    if frame.f_code in _CALLS_OF_A_MODULE or frame.f_globals is vars(fx.graph_module):
        return True
    if frame.f_globals is not vars(torch.nn.modules.module) or frame.f_code.co_name != "inner":
        return False
    # That runs the hooks. Those of an exported module only check its inputs.
    module = frame.f_locals["self"]
    hooks = (*module._forward_pre_hooks.values(), *module._forward_hooks.values())
    return not frame.f_globals["_has_any_global_hook"]() and all(
        getattr(hook, "__module__", "") == "torch.export._unlift" for hook in hooks
    )


def _current_call() -> tuple[_Snapshots, bool]:
    """Return the running `torch.compile`'s snapshots, and whether it called this code directly.

    Dynamo reuses compiled code when a model is compiled again, and tells a back end nothing. A
    model that was trained in between must get a new snapshot, so the owner is read off the stack.
    """
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_globals is not _DYNAMO:
        frame = frame.f_back
    functions = 0
    while frame is not None:
        if frame.f_globals is not _DYNAMO:
            functions += not _only_passes_on(frame)
        elif functions and isinstance(
            owner := frame.f_locals.get("self"), eval_frame.OptimizeContext
        ):
            known = _by_compilation.get(owner)
            return known or _by_compilation.setdefault(owner, _Snapshots()), functions == 1
        frame = frame.f_back
    return _unowned, False


def forget_snapshots() -> None:
    """Have the running `torch.compile` copy its weights again when it next needs them."""
    _current_call()[0].clear()


class FrozenGraphs:
    """A segment's graphs. Compiled code serves every instance of a module, each with its own."""

    def __init__(
        self,
        inputs: Sequence[fx.Node],
        freezing: Freezing,
        make: Callable[[Constants], _core.Graph],
    ) -> None:
        weights = [node in freezing.weights for node in inputs]
        parameters = [
            node in freezing.weights and isinstance(example(node), torch.nn.Parameter)
            for node in inputs
        ]
        # By whether the call is one graph: which inputs are frozen, and the places of the others.
        self._frozen = {True: weights, False: parameters}
        self._live = {
            whole: [i for i, each in enumerate(frozen) if not each]
            for whole, frozen in self._frozen.items()
        }
        self._for_linear = list(map(_is_for_linear, inputs))
        self._breaks = freezing.breaks
        self._make = make

    def find(self, inputs: Sequence[torch.Tensor]) -> tuple[_core.Graph, list[torch.Tensor]]:
        """Return the graph for these weights, and the inputs that it still takes."""
        snapshots, is_direct = _current_call()
        whole = is_direct and not self._breaks
        frozen = self._frozen[whole]
        key = tuple(map(id, compress(inputs, frozen)))
        versions = None if whole else list(map(_version_of, compress(inputs, frozen)))
        graphs = snapshots.graphs.setdefault(self, {})
        entry = graphs.get(key)
        if entry is None or entry[1] != versions:
            constants = [
                snapshots.of(each, up_to_date=not whole, for_linear=for_linear)
                if is_frozen
                else None
                for each, is_frozen, for_linear in zip(
                    inputs, frozen, self._for_linear, strict=True
                )
            ]
            # Once a weight is gone, its id may be another's.
            watchers = [
                weakref.ref(each, lambda _: graphs.pop(key, None))
                for each in compress(inputs, frozen)
            ]
            entry = graphs[key] = self._make(constants), versions, watchers
        return entry[0], [inputs[i] for i in self._live[whole]]
