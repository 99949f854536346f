"""Says in one line why a model did not load or run."""

import re
from pathlib import Path

# How the files begin that people most often take for a model.
_OTHER_FORMATS = {
    b"version https://git-lfs": "a Git LFS pointer; get the model with `git lfs pull`",
    b"PK\x03\x04": "a zip archive, such as a PyTorch checkpoint or an .npz file",
    b"\x1f\x8b": "a gzip archive",
    b"\x89HDF": "an HDF5 file, such as a Keras model",
    b"\x93NUMPY": "a NumPy array; pass it with --input",
    b"GGUF": "a GGUF file",
    b"<": "a web page or XML",
    b"{": "JSON",
}
# A model's first field is its IR version.
_MODEL_START = b"\x08"
_INCOMPLETE = re.compile(
    "Protobuf parsing failed|No graph was found|not have a graph|Missing opset"
)
# The runtime's status code, and the places in its source that an error passed through.
_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : "
    r"|\S+\.(?:cc|h):\d+ "
    r"(?:[\w:<>,*& ]*::\w+(?:\([^()]*\))+(?: const)?(?: \[with [^\]]*\])?|\w+)"
)


def one_line(error: Exception) -> str:
    """Return the part of an error from ONNX Runtime that is about the model."""
    return " ".join(_NOISE.sub("", str(error)).split())


def read_start(path: str) -> bytes:
    """Return the first bytes of a model's file, or refuse one that the runtime could not open."""
    try:
        if Path(path).is_fifo():
            raise ValueError(f"{path}: a pipe, but the model is read more than once")
        with Path(path).open("rb") as file:
            start = file.read(64)
        path.encode()
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}") from None
    except UnicodeError:
        raise ValueError(f"{path}: ONNX Runtime needs a path in UTF-8") from None
    if not start:
        raise ValueError(f"{path}: the file is empty")
    return start


def why_unloadable(path: str, start: bytes, error: Exception) -> str:
    """Return the cause of `error`, which the runtime raised on a file that begins with `start`."""
    if not _INCOMPLETE.search(str(error)):
        cause = one_line(error).removeprefix(f"Load model from {path} ").removeprefix("failed:")
        return f"ONNX Runtime cannot load it: {cause.strip()}"
    if start.startswith(_MODEL_START):
        return "the model is truncated or damaged"
    for signature, name in _OTHER_FORMATS.items():
        if start.startswith(signature):
            return f"not an ONNX model, but {name}"
    return "not an ONNX model"
