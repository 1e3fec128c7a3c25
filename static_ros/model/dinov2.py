"""The shipped models' encoder: a frozen DINOv2 (Oquab and others, 2023) with adapters."""

from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn

from static_ros.model.adapters import LoRALinear
from static_ros.model.camera_encoding import VIEWPOINT_CHANNELS
from static_ros.model.config import EncoderConfig
from static_ros.model.layers import channels_last
from static_ros.model.pretrained import find_pretrained_weights

PATCH = 14


def as_tokens(features: Tensor) -> Tensor:
    return channels_last(features).flatten(1, 2)


class Block(nn.Module):
    """A pre-norm transformer block. Layer scales are folded into `projection` and `contract` on loading."""

    query_scale: Tensor

    def __init__(self, width: int, heads: int, rank: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm = nn.LayerNorm(width, eps=1e-6).requires_grad_(False)
        self.qkv = LoRALinear(width, 3 * width, rank)
        self.projection = LoRALinear(width, width, rank)
        self.mlp_norm = nn.LayerNorm(width, eps=1e-6).requires_grad_(False)
        self.expand = LoRALinear(width, 4 * width, rank)
        self.contract = LoRALinear(4 * width, width, rank)
        # It acts on all of `qkv`, so that compilers fold it into that layer's weights.
        scale = torch.tensor([(width // heads) ** -0.5, 1, 1]).repeat_interleave(width)
        self.register_buffer("query_scale", scale, persistent=False)

    def forward(self, tokens: Tensor) -> Tensor:
        batch, count, width = tokens.shape
        qkv = self.qkv(self.attention_norm(tokens))
        qkv = (qkv * self.query_scale.to(qkv.dtype)).reshape(batch, count, 3, self.heads, -1)
        query, key, value = qkv.permute(2, 0, 3, 1, 4).unbind(0)
        # Spelt out: some TensorRT releases miscompile the fused operator, and on a CPU it trains more slowly.
        attended = (query @ key.transpose(-1, -2)).softmax(-1) @ value
        tokens = tokens + self.projection(attended.transpose(1, 2).reshape(batch, count, width))
        return tokens + self.contract(F.gelu(self.expand(self.mlp_norm(tokens))))


class Dinov2Encoder(nn.Module):
    """Images in; feature maps at half, once and twice the token grid out."""

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.config = config
        self.widths = config.neck_widths
        shape = config.architecture
        width, side = shape["hidden_size"], shape["image_size"] // PATCH
        self.patches = nn.Conv2d(3, width, PATCH, PATCH).requires_grad_(False)
        self.class_token = nn.Parameter(0.02 * torch.randn(1, 1, width), requires_grad=False)
        self.positions = nn.Parameter(0.02 * torch.randn(1, width, side, side), requires_grad=False)
        self.blocks = nn.ModuleList(
            Block(width, shape["num_attention_heads"], config.adapter_rank * (number >= config.first_adapted_block))
            for number in range(1, shape["num_hidden_layers"] + 1)
        )
        self.viewpoint_hidden = nn.Linear(VIEWPOINT_CHANNELS, 64)
        self.viewpoint_tokens = nn.Linear(64, width, bias=False)
        nn.init.zeros_(self.viewpoint_tokens.weight)
        self.tap_norms = nn.ModuleList(nn.LayerNorm(width) for _ in config.taps)
        coarse, middle, fine = self.widths
        self.coarse = nn.Linear(2 * width, coarse)
        self.middle = nn.Linear(3 * width, middle)
        self.fine = nn.Linear(2 * width, 4 * fine)

    def positions_at(self, rows: int, columns: int) -> Tensor:
        if self.positions.shape[2:] == (rows, columns):
            return self.positions
        return F.interpolate(self.positions, (rows, columns), mode="bicubic", align_corners=False)

    def forward(self, image: Tensor, camera_features: Tensor) -> list[Tensor]:
        """`image` is normalised [B, 3, H, W]; `camera_features` is on the finest grid."""
        taps = self.compute_taps(image, camera_features)
        return self.project_taps(taps, image.shape[2] // PATCH, image.shape[3] // PATCH)

    def compute_taps(self, image: Tensor, camera_features: Tensor) -> list[Tensor]:
        patches = self.patches(image)
        batch, _, rows, columns = patches.shape
        tokens = as_tokens(patches) + as_tokens(self.positions_at(rows, columns))
        tokens = torch.cat([self.class_token.expand(batch, -1, -1), tokens], 1)
        taps: list[Tensor] = []
        for number, block in enumerate(self.blocks, 1):
            if number == self.config.first_adapted_block:
                hint = self.viewpoint_tokens(F.gelu(self.viewpoint_hidden(as_tokens(F.avg_pool2d(camera_features, 2)))))
                tokens = tokens + 0.03 * F.pad(hint, (0, 0, 1, 0))
            tokens = block(tokens)
            if number in self.config.taps:
                taps.append(tokens)
        return taps

    def project_taps(self, taps: list[Tensor], rows: int, columns: int) -> list[Tensor]:
        """The feature maps, from the tapped blocks' tokens on a grid of `rows` by `columns`."""

        def as_map(tokens: Tensor, shrink: int = 1) -> Tensor:
            return tokens.reshape(tokens.shape[0], rows // shrink, columns // shrink, -1).permute(0, 3, 1, 2)

        taps = [norm(tap) for norm, tap in zip(self.tap_norms, taps, strict=True)]
        first, second, third, last = (tap[:, 1:] for tap in taps)
        pooled = as_tokens(F.avg_pool2d(as_map(last), 2))
        return [
            as_map(self.coarse(torch.cat([pooled, taps[-1][:, :1].expand_as(pooled)], 2)), 2),
            as_map(self.middle(torch.cat([second, third, last], 2))),
            F.pixel_shuffle(as_map(self.fine(torch.cat([first, second], 2))), 2),
        ]

    def get_pretrained_names(self) -> set[str]:
        """The frozen tensors that come from the encoder's own file, and so stay out of checkpoints."""
        if not self.config.pretrained:
            return set()
        names = {"class_token", "positions", "patches.weight", "patches.bias"}
        for name, module in self.blocks.named_modules(prefix="blocks"):
            if isinstance(module, LoRALinear | nn.LayerNorm):
                names |= {f"{name}.weight", f"{name}.bias"}
        return names

    def load_pretrained(self, directory: Path | str | None = None) -> None:
        """The file has the layout of `transformers`' Dinov2Model."""
        if not self.config.pretrained:
            return
        source = load_file(find_pretrained_weights(self.config.pretrained, self.config.sha256, directory))
        positions = source["embeddings.position_embeddings"]
        weights = {
            "class_token": source["embeddings.cls_token"] + positions[:, :1],
            "positions": positions[:, 1:].transpose(1, 2).reshape(self.positions.shape),
        }
        for kind in ("weight", "bias"):
            weights[f"patches.{kind}"] = source[f"embeddings.patch_embeddings.projection.{kind}"]
            for index in range(len(self.blocks)):
                own_prefix, source_prefix = f"blocks.{index}", f"encoder.layer.{index}"
                weights[f"{own_prefix}.qkv.{kind}"] = torch.cat(
                    [source[f"{source_prefix}.attention.attention.{part}.{kind}"] for part in ("query", "key", "value")]
                )
                for name, origin in (("attention_norm", "norm1"), ("mlp_norm", "norm2"), ("expand", "mlp.fc1")):
                    weights[f"{own_prefix}.{name}.{kind}"] = source[f"{source_prefix}.{origin}.{kind}"]
                for name, origin, step in (("projection", "attention.output.dense", 1), ("contract", "mlp.fc2", 2)):
                    scale = source[f"{source_prefix}.layer_scale{step}.lambda1"]
                    scale = scale[:, None] if kind == "weight" else scale
                    weights[f"{own_prefix}.{name}.{kind}"] = source[f"{source_prefix}.{origin}.{kind}"] * scale
        self.load_state_dict(weights, strict=False)
        for layer in self.modules():
            if isinstance(layer, LoRALinear):
                layer.match_scale()
