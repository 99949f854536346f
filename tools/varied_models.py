"""Detection, segmentation, speech, diffusion and language models, at odd sizes and large batches.

Each loader gives a model with random weights, and its input. Most are cut to a few layers.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor, nn

Loader = Callable[[], tuple[nn.Module, Tensor]]


class Calling(nn.Module):
    """A model as a function from one tensor to one."""

    def __init__(self, model: nn.Module, call: Callable[[Any, Tensor], Any]) -> None:
        super().__init__()
        self.model, self.call = model, call

    def forward(self, x: Tensor) -> Any:
        """Return what the function makes of the model and `x`."""
        return self.call(self.model, x)


def _first(model: Any, x: Tensor) -> Any:
    return model(x)[0]


def _photo(batch: int = 1, height: int = 333, width: int = 500) -> Tensor:
    return torch.randn(batch, 3, height, width)


def _from_transformers(
    name: str, call: Callable[[Any, Tensor], Any] = _first, **settings: Any
) -> nn.Module:
    import transformers

    kind = getattr(transformers, name)
    return Calling(kind(kind.config_class(**settings)), call)


def _resnet18(*stages: int) -> dict[str, Any]:
    return {
        "model_type": "resnet",
        "layer_type": "basic",
        "depths": [2, 2, 2, 2],
        "hidden_sizes": [64, 128, 256, 512],
        "out_indices": list(stages),
    }


def detr() -> tuple[nn.Module, Tensor]:
    return _from_transformers(
        "DetrForObjectDetection", backbone_config=_resnet18(4), encoder_layers=3, decoder_layers=3
    ), _photo()


def rt_detr() -> tuple[nn.Module, Tensor]:
    # The queries are ranked by scores that are all but equal, so their order is left out.
    return _from_transformers(
        "RTDetrForObjectDetection",
        lambda model, x: model(x).logits.amax(1),
        backbone_config=_resnet18(2, 3, 4) | {"model_type": "rt_detr_resnet"},
        encoder_in_channels=[128, 256, 512],
        hidden_expansion=0.5,
        decoder_layers=3,
    ), _photo(1, 320, 320)


def ssdlite() -> tuple[nn.Module, Tensor]:
    def raw_boxes_and_scores(model: Any, x: Tensor) -> Tensor:
        return torch.cat(list(model.head(list(model.backbone(x).values())).values()), -1)

    model = torchvision.models.detection.ssdlite320_mobilenet_v3_large(weights_backbone=None)
    return Calling(model, raw_boxes_and_scores), _photo(4, 320, 320)


def segmenter(name: str, batch: int) -> tuple[nn.Module, Tensor]:
    model = torchvision.models.get_model(name, weights_backbone=None)
    return Calling(model, lambda model, x: model(x)["out"]), _photo(batch)


def depth_anything() -> tuple[nn.Module, Tensor]:
    backbone = {
        "model_type": "dinov2",
        "hidden_size": 384,
        "num_attention_heads": 6,
        "num_hidden_layers": 4,
        "image_size": 518,
        "out_indices": [1, 2, 3, 4],
        "reshape_hidden_states": False,
    }
    model = _from_transformers("DepthAnythingForDepthEstimation", backbone_config=backbone)
    return model, _photo(1, 252, 378)


def conformer() -> tuple[nn.Module, Tensor]:
    return _from_transformers(
        "Wav2Vec2ConformerModel",
        hidden_size=256,
        num_attention_heads=4,
        intermediate_size=1024,
        num_hidden_layers=4,
        conv_dim=[128] * 7,
        feat_extract_norm="layer",
    ), torch.randn(1, 80_000)


class Residual(nn.Module):
    """A diffusion model's block: two rounds of group norm, SiLU and a convolution."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.first, self.second = (
            nn.Sequential(nn.GroupNorm(32, each), nn.SiLU(), nn.Conv2d(each, outputs, 3, padding=1))
            for each in (inputs, outputs)
        )
        self.shift = nn.Linear(64, outputs)
        self.skip = nn.Conv2d(inputs, outputs, 1) if inputs != outputs else nn.Identity()

    def forward(self, x: Tensor, step: Tensor | None = None) -> Any:
        """Return the block's result. `step` is the embedding of the time step."""
        y = self.first(x)
        if step is not None:
            y = y + self.shift(F.silu(step))[:, :, None, None]
        return self.skip(x) + self.second(y)


class PixelAttention(nn.Module):
    """Attention between pixels, and a gated feed-forward layer, as in Stable Diffusion."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm, self.layer_norm = nn.GroupNorm(32, width), nn.LayerNorm(width)
        self.projections = nn.ModuleList(nn.Linear(width, width) for _ in range(3))
        self.out = nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 8 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Any:
        """Return the block's result."""
        pixels = self.norm(x).flatten(2).transpose(1, 2)
        heads = pixels.shape[0], pixels.shape[1], self.heads, -1
        q, k, v = (each(pixels).view(heads).transpose(1, 2) for each in self.projections)
        y = pixels + self.out(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))
        values, gates = self.up(self.layer_norm(y)).chunk(2, -1)
        return x + (y + self.down(values * F.gelu(gates))).transpose(1, 2).reshape(x.shape)


class Denoiser(nn.Module):
    """A UNet of three levels, with attention in the lower two."""

    def __init__(self) -> None:
        super().__init__()
        self.step = nn.Embedding(1, 64)
        self.first = nn.Conv2d(4, 64, 3, padding=1)
        self.down = nn.ModuleList(Residual(*each) for each in ((64, 64), (64, 128), (128, 256)))
        self.halve = nn.ModuleList(nn.Conv2d(each, each, 3, 2, 1) for each in (64, 128))
        self.up = nn.ModuleList(Residual(*each) for each in ((384, 128), (192, 64)))
        self.attend = nn.ModuleList(PixelAttention(each, 4) for each in (128, 256, 128))
        self.last = nn.Sequential(nn.GroupNorm(32, 64), nn.SiLU(), nn.Conv2d(64, 4, 3, padding=1))

    def forward(self, x: Tensor) -> Any:
        """Return the noise in `x`."""
        step = self.step.weight + x.mean((1, 2, 3))[:, None]
        top = self.down[0](self.first(x), step)
        middle = self.attend[0](self.down[1](self.halve[0](top), step))
        y = self.attend[1](self.down[2](self.halve[1](middle), step))
        y = self.up[0](torch.cat([F.interpolate(y, scale_factor=2.0), middle], 1), step)
        y = F.interpolate(self.attend[2](y), scale_factor=2.0)
        return self.last(self.up[1](torch.cat([y, top], 1), step))


def vae_decoder() -> tuple[nn.Module, Tensor]:
    layers = [nn.Conv2d(4, 128, 3, padding=1), Residual(128, 128), PixelAttention(128, 1)]
    for inputs, outputs in (128, 128), (128, 64), (64, 32):
        layers += [nn.Upsample(scale_factor=2), nn.Conv2d(inputs, inputs, 3, padding=1)]
        layers += [Residual(inputs, outputs)]
    layers += [nn.GroupNorm(32, 32), nn.SiLU(), nn.Conv2d(32, 3, 3, padding=1)]
    return nn.Sequential(*layers), torch.randn(1, 4, 24, 32)


def t5() -> tuple[nn.Module, Tensor]:
    return _from_transformers(
        "T5Model",
        lambda model, x: model(x, decoder_input_ids=x[:, :37], use_cache=False)[0],
        vocab_size=1000,
        num_layers=3,
        feed_forward_proj="gated-gelu",
        d_ff=1024,
    ), torch.randint(1000, (2, 150))


def llama() -> tuple[nn.Module, Tensor]:
    return _from_transformers(
        "LlamaModel",
        lambda model, x: model(x, attention_mask=x >= 0, use_cache=False)[0],
        vocab_size=1000,
        hidden_size=576,
        intermediate_size=1536,
        num_attention_heads=9,
        num_key_value_heads=3,
        num_hidden_layers=3,
    ), torch.randint(1000, (1, 500))


VARIED: dict[str, Loader] = {
    "detr": detr,
    "rt_detr": rt_detr,
    "ssdlite": ssdlite,
    "segformer": lambda: (_from_transformers("SegformerForSemanticSegmentation"), _photo()),
    "lraspp": lambda: segmenter("lraspp_mobilenet_v3_large", 1),
    "deeplab": lambda: segmenter("deeplabv3_mobilenet_v3_large", 2),
    "depth_anything": depth_anything,
    "wav2vec2": lambda: (
        _from_transformers("Wav2Vec2Model", num_hidden_layers=2),
        torch.randn(1, 24_000),
    ),
    "conformer": conformer,
    "unet": lambda: (Denoiser(), torch.randn(2, 4, 40, 56)),
    "vae_decoder": vae_decoder,
    "swin": lambda: (_from_transformers("SwinModel", depths=[2] * 4), _photo(1, 250, 333)),
    "convnext_v2": lambda: (
        _from_transformers("ConvNextV2Model", hidden_sizes=[40, 80, 160, 320], depths=[2, 2, 6, 2]),
        _photo(8, 160, 160),
    ),
    "mobilevit": lambda: (_from_transformers("MobileViTModel"), _photo(1, 256, 320)),
    "shufflenet": lambda: (torchvision.models.shufflenet_v2_x1_0(), _photo(64, 97, 97)),
    "t5": t5,
    "llama": llama,
}
