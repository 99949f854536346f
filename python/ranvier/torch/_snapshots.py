"""The copies of weights that `freeze` takes."""

import sys
import weakref
from collections.abc import MutableMapping
from types import FrameType

import torch
from torch._dynamo import eval_frame
from torch.utils.weak import WeakIdKeyDictionary

from ranvier import _core
from ranvier.torch._alignment import aligned


class Snapshots:
    """Each weight as it was when first used. Graphs for other sizes share it."""

    def __init__(self) -> None:
        self._constants: MutableMapping[torch.Tensor, dict[object, _core.Constant]] = (
            WeakIdKeyDictionary()
        )

    def of(self, weight: torch.Tensor) -> _core.Constant:
        """Return the weight's snapshot, which is taken now if it has none."""
        # Assigning to `.data` can give the same object another form.
        forms = self._constants.setdefault(weight, {})
        form = (weight.shape, weight.dtype)
        return forms.get(form) or forms.setdefault(form, _core.Constant(aligned(weight.detach())))


_by_compilation: weakref.WeakKeyDictionary[object, Snapshots] = weakref.WeakKeyDictionary()
_unowned = Snapshots()


def current_snapshots() -> Snapshots:
    """Return the snapshots of the `torch.compile` call whose result is running.

    Dynamo reuses compiled code when a model is compiled again, and tells a back end nothing. A
    model that was trained in between must get a new snapshot, so the owner is read off the stack.
    """
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if frame.f_globals is vars(eval_frame):
            owner = frame.f_locals.get("self")
            if isinstance(owner, eval_frame.OptimizeContext):
                return _by_compilation.get(owner) or _by_compilation.setdefault(owner, Snapshots())
        frame = frame.f_back
    return _unowned
