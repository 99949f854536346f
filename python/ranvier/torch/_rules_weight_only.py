"""Rules for products with integer weights."""

import torch

from ranvier.torch._builder import Builder, Value
from ranvier.torch._rules import rule

_PACKET = torch.ops.aten._weight_int8pack_mm


@rule(torch._weight_int8pack_mm, _PACKET, _PACKET.default, takes_integers=True)
def _int8_matmul(g: Builder, input: Value, mat2: Value, scales: Value) -> Value:
    return g.call("weight_only_linear", input, mat2, None, scales)
