"""Loads the provider into ONNX Runtime and makes sessions that use it."""

from __future__ import annotations

import os
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, get_args

from ranvier import _core

if TYPE_CHECKING:
    from onnxruntime import InferenceSession, OrtEpDevice, SessionOptions

Model: TypeAlias = str | os.PathLike[str] | bytes
Partitions: TypeAlias = Literal["worthwhile", "all"]
Precision: TypeAlias = Literal["full", "bfloat16"]

PROVIDER = "RanvierExecutionProvider"

_OLDEST_RUNTIME = (1, 24)
# IR version 8, a graph with nothing in it, and opset 13.
_EMPTY_MODEL = b"\x08\x08\x3a\x00\x42\x02\x10\x0d"

_lock = threading.Lock()


def library_path() -> str:
    """Return the provider's shared library, which a client in any language can register."""
    path = Path(_core.__file__).with_name("libranvier_onnxruntime.so")
    if not path.is_file():
        raise FileNotFoundError(f"{path} is missing: build with RANVIER_BUILD_ONNXRUNTIME=ON")
    return str(path)


def session(
    model: Model,
    options: SessionOptions | None = None,
    *,
    partitions: Partitions = "worthwhile",
    precision: Precision = "full",
) -> InferenceSession:
    """Return an `onnxruntime.InferenceSession` with the provider on. `options` is left as it is.

    With `partitions="all"` Ranvier also takes the subgraphs that are too small to pay. With
    `precision="bfloat16"` products may round their float32 operands.
    """
    return create_session(model, options, partitions, precision)


def add_provider(
    options: SessionOptions, *, partitions: Partitions = "worthwhile", precision: Precision = "full"
) -> None:
    """Append the provider to `options`, for sessions that other code makes.

    Set the thread count first, and do not pass `providers=` to those sessions.
    """
    options.add_provider_for_devices(_devices(), _settings(options, partitions, precision))


def import_runtime() -> Any:
    """Return the onnxruntime module, if it can load the provider."""
    advice = "pip install 'onnxruntime>={}.{}'".format(*_OLDEST_RUNTIME)
    try:
        import onnxruntime
    except ModuleNotFoundError as error:
        if error.name != "onnxruntime":
            raise
        raise ModuleNotFoundError(f"onnxruntime is missing: {advice}", name=error.name) from None
    if tuple(map(int, onnxruntime.__version__.split(".")[:2])) < _OLDEST_RUNTIME:
        raise ImportError(f"onnxruntime {onnxruntime.__version__} is too old: {advice}")
    return onnxruntime


def create_session(
    model: Model,
    options: SessionOptions | None,
    partitions: Partitions,
    precision: Precision,
    **more_settings: str,
) -> InferenceSession:
    """Make a session, with any of the provider's options."""
    runtime = import_runtime()
    if options is None:
        options = runtime.SessionOptions()
    elif not isinstance(options, runtime.SessionOptions):
        raise TypeError(f"options must be an onnxruntime.SessionOptions, not {options!r}")
    elif options.has_providers():
        raise ValueError(
            "options already has providers: to add Ranvier to them, call "
            "ranvier.onnx.add_provider(options) and make the InferenceSession yourself"
        )
    devices, settings = _devices(), _settings(options, partitions, precision) | more_settings
    providers = None
    if PROVIDER in runtime.get_available_providers():
        providers = [(PROVIDER, settings)]
    else:
        # Older runtimes take a plugin only in the options, and it cannot be taken out again.
        options = _copy(options)
        options.add_provider_for_devices(devices, settings)
    # The fallback would answer an error of the provider by going on without it.
    result = runtime.InferenceSession(model, options, providers, enable_fallback=False)
    if PROVIDER not in result.get_providers():
        raise RuntimeError(f"onnxruntime {runtime.__version__} dropped {PROVIDER}; see its log")
    return result


def _settings(
    options: SessionOptions, partitions: Partitions, precision: Precision
) -> dict[str, str]:
    settings: dict[str, str] = {"partitions": partitions, "precision": precision}
    for (name, value), kind in zip(settings.items(), (Partitions, Precision), strict=True):
        if value not in get_args(kind):
            raise ValueError(f"{name} must be one of {get_args(kind)}, not {value!r}")
    # The runtime does not tell a plugin how many threads it has.
    if options.intra_op_num_threads:
        settings["threads"] = str(options.intra_op_num_threads)
    return settings


def _devices() -> list[OrtEpDevice]:
    """Return the provider's device, after registering the library if nobody has."""
    runtime = import_runtime()

    def find() -> list[OrtEpDevice]:
        return [each for each in runtime.get_ep_devices() if each.ep_name == PROVIDER][:1]

    with _lock:
        if not find():
            runtime.register_execution_provider_library(PROVIDER, library_path())
        return find()


def _copy(options: SessionOptions) -> SessionOptions:
    """Copy `options`, less any custom operators, in the only way there is: through a session."""
    bindings = import_runtime().capi._pybind_state
    with _lock:
        # That session would leave an empty profile behind.
        profiling, options.enable_profiling = options.enable_profiling, False
        try:
            copy = bindings.InferenceSession(options, _EMPTY_MODEL, False, False).session_options
        finally:
            options.enable_profiling = profiling
    copy.enable_profiling = profiling
    return copy
