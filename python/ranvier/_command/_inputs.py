"""A model's inputs: read from the user's files, or else made up."""

from __future__ import annotations

import errno
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from onnxruntime import NodeArg

Shape: TypeAlias = tuple[int, ...]
Feed: TypeAlias = dict[str, NDArray[Any]]

_NUMPY_NAMES = {"float": "float32", "double": "float64", "string": "str"}
_NUMPY_TYPES = re.compile(r"float|double|float16|u?int(8|16|32|64)|bool|string")
# What some exporters call every dynamic size, whether or not they are equal.
_PLACEHOLDERS = ("", "?", "-1", "None")

_IMAGE_SIDE = 224
_TOKENS = 128
_AUDIO_SAMPLES = 16000


@dataclass(frozen=True)
class Input:
    """One input as the model declares it. A size is a number, a name, or None for any."""

    name: str
    type: str
    sizes: tuple[int | str | None, ...]

    @staticmethod
    def of(argument: NodeArg) -> Input:
        """Describe an input of a session."""
        sizes = tuple(None if size in _PLACEHOLDERS else size for size in argument.shape)
        return Input(argument.name, argument.type, sizes)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of its elements."""
        element = self.type.removeprefix("optional(").removeprefix("tensor(").rstrip(")")
        if not _NUMPY_TYPES.fullmatch(element):
            raise ValueError(f"input {self.name!r} is a {self.type}, which NumPy lacks")
        return np.dtype(_NUMPY_NAMES.get(element, element))

    def check(self, shape: Shape) -> None:
        """Refuse a shape that the model does not allow."""
        # The runtime reports an unknown rank as it does a scalar.
        fits = not self.sizes or (
            len(shape) == len(self.sizes)
            and all(a == b for a, b in zip(self.sizes, shape, strict=True) if isinstance(a, int))
        )
        if not fits:
            declared = ", ".join("?" if size is None else str(size) for size in self.sizes)
            raise ValueError(f"input {self.name!r} has the shape [{declared}], not {list(shape)}")


def read(inputs: Mapping[str, Input], files: Sequence[str]) -> Feed:
    """Read `[NAME=]FILE` arguments. Arrays with no name fill the other inputs in order."""
    arrays = [each for file in files for each in _arrays_in(file, inputs)]
    named = {name for _, name, _ in arrays}
    others = (name for name in inputs if name not in named)
    feed: Feed = {}
    for path, name, array in arrays:
        try:
            name = name or next(others, "")
            if not name:
                raise ValueError(f"more arrays than the model has inputs: {_names(inputs)}")
            if name in feed:
                raise ValueError(f"input {name!r} is given twice")
            feed[name] = _converted(array, _find(inputs, name))
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None
    return feed


def choose_shapes(
    inputs: Mapping[str, Input],
    feed: Feed,
    dims: Sequence[tuple[str, int]],
    shapes: Sequence[tuple[str, Shape]],
) -> dict[str, Shape]:
    """Return each input's shape: that of its array, or by the flags, or else a usual one."""
    chosen = {name: array.shape for name, array in feed.items()}
    for name, shape in shapes:
        if not name and len(inputs) != 1:
            raise ValueError(f"--shape needs the name of an input: {_names(inputs)}")
        each = _find(inputs, name or next(iter(inputs)))
        each.check(shape)
        if chosen.setdefault(each.name, shape) != shape:
            raise ValueError(f"input {each.name!r} is {list(chosen[each.name])}, not {list(shape)}")

    terms = [term for each in inputs.values() for size in each.sizes for term in _terms(size)]
    sizes = dict(dims)
    for name in sizes:
        if name not in terms:
            known = _names(dict.fromkeys(term for term in terms if not term.isdecimal()))
            raise ValueError(f"no dynamic size is named {name!r}; the model has {known}")
    for name, shape in chosen.items():
        for size, value in zip(inputs[name].sizes, shape, strict=False):
            if isinstance(size, str):
                if dict(dims).get(size, value) != value:
                    raise ValueError(f"input {name!r} has {size}={value}, not {sizes[size]}")
                sizes.setdefault(size, value)

    def resolve(each: Input, axis: int) -> int:
        size = each.sizes[axis]
        if not isinstance(size, str):
            return _usual_size(each, axis, "") if size is None else size
        if size in sizes:
            return sizes[size]
        return sum(
            int(term) if term.isdecimal() else sizes.setdefault(term, _usual_size(each, axis, term))
            for term in _terms(size)
        )

    return {
        name: chosen.get(name) or tuple(resolve(each, axis) for axis in range(len(each.sizes)))
        for name, each in inputs.items()
    }


def make_up(each: Input, shape: Shape, vocabulary: int) -> NDArray[Any]:
    """Return values that a model should accept. Its indices are below `vocabulary`."""
    name, dtype = each.name.lower(), each.dtype
    random = np.random.default_rng(zlib.crc32(each.name.encode()))
    is_single = np.prod(shape) == 1
    values: Any
    if dtype.kind == "U":
        raise ValueError(f"input {each.name!r} is text: give it with --input")
    if "mask" in name:
        # PyTorch's padding masks are true where there is no token.
        values = "padding" not in name
    elif dtype.kind == "f":
        # A lone number is mostly a scale or a threshold, which must be positive.
        values = 1 if is_single else random.standard_normal(shape, dtype=np.float32)
    elif dtype.kind == "b":
        values = False if is_single else random.random(shape) < 0.5
    elif dtype.itemsize == 1:
        values = random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, endpoint=True)
    elif re.search("type_id|token_type|segment", name):
        values = 0
    elif "position" in name and shape:
        values = np.arange(shape[-1])
    else:
        values = 1 if is_single else random.integers(vocabulary, size=shape)
    return np.full(shape, values, dtype)


def _usual_size(each: Input, axis: int, name: str) -> int:
    name = name.lower()
    is_image = len(each.sizes) == 4 and not re.search("seq|len|past", name)
    if "batch" in name:
        return 1
    if "past" in name:
        return 0
    if "height" in name or "width" in name:
        return _IMAGE_SIDE
    if axis == 0 and not re.search("seq|len|token", name):
        return 1
    if "channel" in name or (is_image and axis == 1 and each.sizes[-1] not in (1, 3, 4)):
        return 3
    if is_image:
        return _IMAGE_SIDE
    is_sound = re.search("samples|audio|wave|input_values", f"{each.name.lower()} {name}")
    return _AUDIO_SAMPLES if is_sound and len(each.sizes) <= 2 else _TOKENS


def _terms(size: int | str | None) -> list[str]:
    """Split a size such as "past_sequence_length + 1"."""
    return [term.strip() for term in size.split("+")] if isinstance(size, str) else []


def _arrays_in(
    argument: str, inputs: Mapping[str, Input]
) -> Iterator[tuple[str, str, NDArray[Any]]]:
    """Yield each array's file, its input's name or else "", and the array."""
    # A name and a path may each hold an equals sign.
    name = next((each for each in inputs if argument.startswith(f"{each}=")), "")
    if not name and "=" in argument and not Path(argument).exists():
        _find(inputs, argument.partition("=")[0])
    path = argument.removeprefix(f"{name}=") if name else argument
    # A shell leaves a tilde after an equals sign as it is.
    arrays = _load(Path(path).expanduser())
    if name and len(arrays) != 1 and name not in arrays:
        raise ValueError(f"{path}: it holds {_names(arrays)}, but no {name!r}")
    if name:
        yield path, name, arrays[name] if name in arrays else arrays.popitem()[1]
        return
    for key, array in arrays.items():
        # This is how np.savez names the arrays that it was given no names for.
        is_unnamed = key not in inputs and re.fullmatch(r"arr_\d+", key)
        yield path, "" if is_unnamed else key, array


def _load(path: Path) -> Feed:
    try:
        with path.open("rb") as file:
            start = file.read(len(np.lib.format.MAGIC_PREFIX))
            if not start.startswith((np.lib.format.MAGIC_PREFIX, b"PK")):
                cause = "not an .npy or .npz file" if start else "the file is empty"
                raise OSError(errno.EINVAL, cause)
            file.seek(0)
            loaded = np.load(file, allow_pickle=False)
            arrays = {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror or error}") from None
    except MemoryError:
        raise
    except Exception as error:  # Damage can surface in the zip, its compression or a header.
        is_pickled = "allow_pickle" in str(error)
        cause = "holds Python objects, not numbers" if is_pickled else "is truncated or damaged"
        raise ValueError(f"{path}: the file {cause}") from None
    if not arrays or not all(isinstance(array, np.ndarray) for array in arrays.values()):
        raise ValueError(f"{path}: a zip archive, but not one of NumPy arrays")
    return arrays


def _converted(array: NDArray[Any], each: Input) -> NDArray[Any]:
    """Return `array` as the model takes it. Only a float may be rounded on the way."""
    each.check(array.shape)
    dtype = each.dtype
    if array.dtype.kind in ("US" if dtype.kind == "U" else "biuf"):
        with np.errstate(all="ignore"):
            result = array.astype(dtype, order="C")
        if dtype.kind == "f":
            is_kept = np.array_equal(np.isfinite(result), np.isfinite(array))
        else:
            is_kept = dtype.kind == "U" or np.array_equal(result, array)
        if is_kept:
            return result
    raise ValueError(f"input {each.name!r} is {dtype.name}, which cannot hold this {array.dtype}")


def _find(inputs: Mapping[str, Input], name: str) -> Input:
    if name not in inputs:
        raise ValueError(f"no input is named {name!r}; the model has {_names(inputs)}")
    return inputs[name]


def _names(named: Mapping[str, object]) -> str:
    return ", ".join(map(repr, named)) or "none"
