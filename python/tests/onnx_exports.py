"""Transformers from Hugging Face, exported to ONNX with any batch size and length."""

import warnings
from dataclasses import dataclass

import numpy as np
import torch
import transformers
from transformers.cache_utils import DynamicCache, EncoderDecoderCache

LAYERS, HEADS, WIDTH, WORDS = 2, 4, 32, 50
ENCODER = {
    "vocab_size": WORDS,
    "hidden_size": WIDTH,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": HEADS,
    "intermediate_size": 48,
    "initializer_range": 0.3,
}
WHISPER = {
    "vocab_size": WORDS,
    "d_model": WIDTH,
    "num_mel_bins": 10,
    "max_source_positions": 12,
    "init_std": 0.3,
    **dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"], 0),
    **dict.fromkeys(["encoder_layers", "decoder_layers"], LAYERS),
    **dict.fromkeys(["encoder_attention_heads", "decoder_attention_heads"], HEADS),
    **dict.fromkeys(["encoder_ffn_dim", "decoder_ffn_dim"], 48),
}


class Call(torch.nn.Module):
    def __init__(self, model, function):
        super().__init__()
        self.model, self.function = model, function

    def forward(self, *inputs):
        return self.function(self.model, *inputs)


@dataclass
class Network:
    """`inputs` gives each input's sizes, of which the names are dynamic."""

    module: Call
    inputs: dict
    attentions: int

    def feed(self, batch, length, past=0):
        """Random inputs, in which each sequence after the first is padded more."""
        random = np.random.default_rng(batch + length + past)
        sizes = {"batch": batch, "length": length, "past": past, "total": past + length}
        if not any("past" in shape for shape in self.inputs.values()):
            sizes["total"] = length
        result = {}
        for name, dims in self.inputs.items():
            shape = [sizes.get(each, each) for each in dims]
            if name == "attention_mask":
                kept = np.maximum(shape[1] - 2 * np.arange(batch), 1)
                result[name] = (np.arange(shape[1]) < kept[:, None]).astype(np.int64)
            elif name.endswith("ids"):
                result[name] = random.integers(WORDS if name == "input_ids" else 2, size=shape)
            else:
                result[name] = random.standard_normal(shape, np.float32)
        return result

    def export(self, path, dynamo, opset=18):
        example = tuple(map(torch.from_numpy, self.feed(3, 5, 6).values()))
        axes = {
            name: {axis: each for axis, each in enumerate(dims) if isinstance(each, str)}
            for name, dims in self.inputs.items()
        }
        free = tuple(dict.fromkeys(each, torch.export.Dim.DYNAMIC) for each in axes.values())
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            torch.onnx.export(
                self.module.eval(),
                example,
                path,
                input_names=list(self.inputs),
                opset_version=opset,
                dynamo=dynamo,
                verbose=False,
                **({"dynamic_shapes": (free,)} if dynamo else {"dynamic_axes": axes}),
            )


TEXT = {"input_ids": ("batch", "length"), "attention_mask": ("batch", "total")}


def cache_of(tensors):
    cache = DynamicCache()
    for layer, pair in enumerate(zip(tensors[::2], tensors[1::2], strict=True)):
        cache.update(*pair, layer)
    return cache


def tensors_of(cache):
    return [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]


def cache_inputs(prefix, layers, heads, length, size=WIDTH // HEADS):
    return {f"{prefix}.{each}": ("batch", heads, length, size) for each in range(2 * layers)}


def bert():
    model = transformers.BertModel(transformers.BertConfig(**ENCODER))
    inputs = dict.fromkeys(["input_ids", "attention_mask", "token_type_ids"], ("batch", "length"))
    return Network(Call(model, lambda model, *inputs: model(*inputs)[:2]), inputs, LAYERS)


def xlm_roberta():
    model = transformers.XLMRobertaModel(transformers.XLMRobertaConfig(**ENCODER))
    inputs = dict.fromkeys(TEXT, ("batch", "length"))
    return Network(Call(model, lambda model, *inputs: model(*inputs)[:2]), inputs, LAYERS)


def whisper_encoder(settings=WHISPER):
    config = transformers.WhisperConfig(**settings)
    model = transformers.WhisperModel(config).encoder
    inputs = {"features": ("batch", config.num_mel_bins, 2 * config.max_source_positions)}
    return Network(Call(model, lambda model, x: model(x)[0]), inputs, config.encoder_layers)


def whisper_decoder(settings=WHISPER, past=False):
    config = transformers.WhisperConfig(**settings)
    layers, heads = config.decoder_layers, config.decoder_attention_heads

    def decode(model, ids, audio, *tensors):
        cache = EncoderDecoderCache(
            cache_of(tensors[: 2 * layers]), cache_of(tensors[2 * layers :])
        )
        hidden = model(ids, encoder_hidden_states=audio, past_key_values=cache, use_cache=True)[0]
        outputs = [hidden @ model.embed_tokens.weight.T, *tensors_of(cache.self_attention_cache)]
        return outputs if past else outputs + tensors_of(cache.cross_attention_cache)

    frames, size = config.max_source_positions, config.d_model // heads
    inputs = {"input_ids": ("batch", "length"), "audio": ("batch", frames, config.d_model)}
    if past:
        inputs |= cache_inputs("past", layers, heads, "past", size)
        inputs |= cache_inputs("cross", layers, heads, frames, size)
    return Network(Call(transformers.WhisperModel(config).decoder, decode), inputs, 2 * layers)


def llama(settings=ENCODER | {"num_key_value_heads": 2}, past=False):
    config = transformers.LlamaConfig(**settings)

    def decode(model, ids, mask, *tensors):
        cache = cache_of(tensors)
        return model(ids, mask, past_key_values=cache, use_cache=True)[0], *tensors_of(cache)

    layers, heads = config.num_hidden_layers, config.num_key_value_heads
    inputs = TEXT | (cache_inputs("past", layers, heads, "past", config.head_dim) if past else {})
    return Network(Call(transformers.LlamaForCausalLM(config), decode), inputs, layers)


NETWORKS = {
    "bert": bert,
    "xlm_roberta": xlm_roberta,
    "whisper_encoder": whisper_encoder,
    "whisper_decoder": whisper_decoder,
    "whisper_decoder_with_past": lambda: whisper_decoder(past=True),
    "llama": llama,
    "llama_with_past": lambda: llama(past=True),
}


def network(name):
    torch.manual_seed(0)
    result = NETWORKS[name]()
    # Biases start as zeros and norms as ones, which exporters would drop.
    for parameter in result.module.parameters():
        if parameter.ndim == 1:
            parameter.data += 0.1 * torch.randn_like(parameter)
    return result
