"""Keeps Dynamo from giving up on a model that meets many sizes.

Dynamo compiles a function at most 8 times, and then runs it eagerly. Two things use those up.
"""

import contextlib
from typing import Any

import torch
from torch._dynamo.symbolic_convert import InstructionTranslator

# Dynamo compiles anew for a batch, height or width of 1, also deep inside a network, and for each
# dimension that starts to change. Together those can come to about a dozen.
RECOMPILE_LIMIT = 32


def is_tracing_for_ranvier() -> bool:
    """Return whether Dynamo is tracing, and will give the graph to this back end."""
    try:
        compiler = InstructionTranslator.current_tx().output.compiler_fn
    except AttributeError:
        return False
    return getattr(compiler, "_compiler_name", None) == "ranvier"


def install() -> None:
    """Raise the default limit, drop the guards on convolution's kernel, and add a missing shape."""
    config: Any = torch._dynamo.config
    entry = config._config["recompile_limit"]
    entry.default = max(entry.default, RECOMPILE_LIMIT)

    select = torch._C._select_conv_backend

    def select_without_guards(input: Any, *args: Any, **kwargs: Any) -> Any:
        # The choice compares sizes with many thresholds, and none of its kernels will run.
        shapes = (
            is_tracing_for_ranvier()
            and getattr(input, "fake_mode", None)
            and input.is_cpu
            and input.fake_mode.shape_env
        )
        with shapes.suppress_guards() if shapes else contextlib.nullcontext():
            return select(input, *args, **kwargs)

    torch._C._select_conv_backend = select_without_guards

    # PyTorch 2.10 cannot tell this result's shape once sizes change, and so runs the model eagerly.
    layer = "aten::_transformer_encoder_layer_fwd"
    if not torch._C._dispatch_has_kernel_for_dispatch_key(layer, "Meta"):
        torch.library.impl(layer, "Meta", lambda source, *_, **__: source.new_empty(source.shape))
