"""Runs each Python example of the manual, and compares it with eager PyTorch and the reference."""

import importlib.util
import re

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from compile_support import Block, trained
from manual import blocks
from onnx_support import model_of
from torch import nn

import ranvier as rv


def onnx_model():
    x, w = torch.randn(1, 3, 8, 8).numpy(), torch.randn(4, 3, 3, 3).numpy()
    conv = onnx.helper.make_node("Conv", ["x", "w"], ["y"])
    onnx.save(model_of([conv], {"x": x}, ["y"], {"w": w}), "model.onnx")
    return x


def classifier():
    with torch.no_grad():
        return trained(nn.Sequential(Block(), nn.Flatten(), nn.Linear(8 * 6 * 6, 5)))


def gpt2():
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(vocab_size=64, n_embd=32, n_layer=1, n_head=2, eos_token_id=None)
    return {"gpt2": GPT2LMHeadModel(config).eval(), "inputs": {"input_ids": torch.arange(5)[None]}}


def whisper():
    from transformers import WhisperConfig, WhisperForConditionalGeneration

    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
    config = WhisperConfig(
        **{f"{side}_{key}": sizes[key] for side in ("encoder", "decoder") for key in sizes},
        **{f"{token}_token_id": 0 for token in ("pad", "bos", "eos", "decoder_start")},
        vocab_size=64,
        d_model=32,
        max_source_positions=8,
        begin_suppress_tokens=None,
    )
    model = WhisperForConditionalGeneration(config).eval()
    return {"whisper": model, "features": torch.randn(1, 80, 16)}


def assumed_by(block):
    """The names that an example uses without defining them."""
    imports = {"np": np, "torch": torch, "F": F, "rv": rv}
    match block.page.name:
        case "README.md":
            onnx_model()
            return {}
        case "onnx.md":
            return {"x": onnx_model()}
        case "pytorch.md" if "gpt2" in block.code:
            return imports | gpt2()
        case "pytorch.md" if "whisper" in block.code:
            return imports | whisper()
        case "pytorch.md":
            model = classifier()
            return imports | {
                "model": model,
                "optimizer": torch.optim.SGD(model.parameters(), lr=0.1),
                "x": torch.randn(2, 8, 6, 6),
                "labels": torch.tensor([1, 4]),
            }
    return imports


def arrays_from(block):
    torch.manual_seed(0)
    names = assumed_by(block)
    # The blank lines give a traceback the page's own line numbers.
    exec(compile("\n" * (block.line - 1) + block.code, block.page, "exec"), names)
    arrays = {key: each for key, each in names.items() if isinstance(each, np.ndarray)}
    return {key: torch.tensor(each) for key, each in arrays.items()} | {
        key: each.detach() for key, each in names.items() if isinstance(each, torch.Tensor)
    }


@pytest.mark.parametrize("block", list(blocks("python")), ids=str)
def test_example(block, tmp_path, monkeypatch, capfd):
    for package in re.findall(r"^(?:import|from) (paddle|mxnet|torchao)", block.code, re.MULTILINE):
        if importlib.util.find_spec(package) is None:
            pytest.skip(f"needs {package}, which this environment lacks")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(torch._dynamo.config, "allow_rnn", False)
    torch.compiler.reset()
    rv.set_verbose(1)
    results = arrays_from(block)
    assert "ranvier: run " in capfd.readouterr().err

    rv.set_backend("reference")
    with torch.compiler.set_stance("force_eager"):
        expected = arrays_from(block)
    share = 3e-2 if re.search("bfloat16|pt2e", block.code) else 1e-4
    for name, theirs in expected.items():
        # An 8-bit value next to a tie may round either way.
        bound = share * theirs.abs().max().item() if theirs.is_floating_point() else 0
        bound += theirs.dtype in (torch.int8, torch.uint8)
        torch.testing.assert_close(results[name], theirs, rtol=0, atol=bound, msg=name)
