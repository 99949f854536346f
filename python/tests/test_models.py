"""Models from `transformers` give eager's answers, and run in Ranvier."""

import pytest
import torch
import transformers
from compile_support import assert_same, compiled, fresh_dynamo  # noqa: F401

from ranvier.torch import explain

both_modes = pytest.mark.parametrize("freeze", [False, True], ids=["live", "frozen"])
both_caches = pytest.mark.parametrize("cache", ["dynamic", "static"])

TINY = {
    "vocab_size": 64,
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
SENTENCES = [
    "A node of Ranvier is a gap in the myelin sheath, where the signal is renewed.",
    "It rained.",
    "The signal jumps from one gap to the next.",
    "Which train goes to the coast on Sundays?",
]


def tiny(kind, **settings):
    return kind(kind.config_class(**TINY, **settings)).eval()


def padded_tokens():
    mask = (torch.arange(7) >= torch.tensor([[0], [3]])).long()
    return {"input_ids": torch.randint(3, 64, (2, 7)) * mask, "attention_mask": mask}


def assert_ran_in_ranvier(report, *, share=0):
    """Tiny models are too quick for a share of the time."""
    assert not report.left, str(report)
    assert not report.skipped, str(report)
    assert report.ranvier_share > share, str(report)


def check_encoder(model, batches, freeze, share=0):
    fast = compiled(model, options={"freeze": freeze})
    for batch in batches:
        report = explain(fast, **batch)
        assert_same(report.result, model(**batch))
        assert_ran_in_ranvier(report, share=share)
        assert report.graphs == 1


def check_generation(model, inputs, cache, freeze, *, tokens=4, share=0):
    settings = {
        "min_new_tokens": tokens,
        "max_new_tokens": tokens,
        "cache_implementation": cache,
        "return_dict_in_generate": True,
        "output_logits": True,
    }
    expected = model.generate(**inputs, **settings)
    model.forward = compiled(model.forward, options={"freeze": freeze})
    if model.config.is_encoder_decoder:
        model.get_encoder().compile(backend="ranvier", options={"freeze": freeze})
    # Only the second call has no first-time costs in its profile.
    for _ in range(2):
        report = explain(model.generate, **inputs, **settings)
        assert torch.equal(report.result["sequences"], expected["sequences"])
        assert len(expected["logits"]) == tokens
        assert_same(report.result["logits"], expected["logits"])
    assert_ran_in_ranvier(report, share=share)
    assert report.graphs == tokens + model.config.is_encoder_decoder
    return report


def test_tiny_bert():
    check_encoder(tiny(transformers.BertModel, intermediate_size=48), [padded_tokens()], False)


def test_tiny_gpt2_with_a_static_cache():
    check_generation(tiny(transformers.GPT2LMHeadModel), padded_tokens(), "static", True)


def test_tiny_llama_with_a_dynamic_cache():
    model = tiny(transformers.LlamaForCausalLM, intermediate_size=48, num_key_value_heads=2)
    check_generation(model, padded_tokens(), "dynamic", False)


def test_tiny_whisper():
    model = tiny(
        transformers.WhisperForConditionalGeneration,
        num_mel_bins=8,
        max_source_positions=20,
        decoder_layers=1,
        decoder_attention_heads=4,
        decoder_start_token_id=3,
        begin_suppress_tokens=None,
    )
    inputs = {"input_features": torch.randn(2, 8, 40)}
    report = check_generation(model, inputs, "dynamic", True, tokens=2)
    assert "conv1d" in {node.operator for node in report.nodes}


def test_explain_says_that_generate_on_a_compiled_module_compiles_nothing():
    fast = compiled(tiny(transformers.GPT2LMHeadModel))
    report = explain(fast.generate, **padded_tokens(), max_new_tokens=2)
    assert "compile model.forward" in str(report)


@pytest.mark.parametrize("freeze", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_minilm_on_padded_batches(freeze):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    tokenize = transformers.AutoTokenizer.from_pretrained(name)
    batches = [
        tokenize(SENTENCES[start:stop], padding=True, return_tensors="pt")
        for start, stop in ((0, 4), (1, 3), (1, 4), (0, 2))
    ]
    check_encoder(transformers.AutoModel.from_pretrained(name), batches, freeze, share=0.95)


@pytest.mark.slow
@both_modes
@both_caches
def test_distilgpt2(cache, freeze):
    name = "distilbert/distilgpt2"
    inputs = transformers.AutoTokenizer.from_pretrained(name)(SENTENCES[0], return_tensors="pt")
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    check_generation(model, inputs, cache, freeze, tokens=8, share=0.95)


@pytest.mark.slow
@both_modes
@both_caches
def test_whisper_tiny(cache, freeze):
    name = "openai/whisper-tiny"
    seconds = torch.arange(48000) / 16000
    chirp = torch.sin(2000 * seconds**2) + 0.1 * torch.randn_like(seconds)
    extract = transformers.AutoFeatureExtractor.from_pretrained(name)
    inputs = {**extract(chirp.numpy(), sampling_rate=16000, return_tensors="pt"), "language": "en"}
    model = transformers.WhisperForConditionalGeneration.from_pretrained(name)
    report = check_generation(model, inputs, cache, freeze, share=0.95)
    assert "conv1d" in {node.operator for node in report.nodes}
