"""The depth embedder: the decoder of PixelFormer (Agarwal and Arora, 2023), down to its third stage."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from static_ros.model.config import ModelConfig
from static_ros.model.layers import channels_first, channels_last, conv3, resize_like
from static_ros.model.windows import WindowAttention

POOL_SIZES = (1, 2, 3, 6)


def make_pooling_matrix(bins: int, length: int, like: Tensor) -> Tensor:
    """Adaptive average pooling along one axis as a [bins, length] matrix, which exports for any length."""
    indices = torch.arange(length, device=like.device)
    starts = torch.arange(bins, device=like.device)[:, None] * length
    inside = (((indices + 1) * bins > starts) & (indices * bins < starts + length)).to(like.dtype)
    return inside / inside.sum(1, keepdim=True)


def combine_axes(vertical: Tensor, horizontal: Tensor) -> Tensor:
    """One matrix over a list of cells, from one for each axis."""
    return (vertical[:, None, :, None] * horizontal[None, :, None, :]).flatten(2).flatten(0, 1)


class QueryInitialiser(nn.Module):
    """Pyramid pooling over the coarsest features."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList(nn.Conv2d(inputs, width, 1) for _ in POOL_SIZES)
        self.reduce = conv3(inputs + len(POOL_SIZES) * width, width)

    def forward(self, features: Tensor) -> Tensor:
        rows, columns = features.shape[2:]
        pooling = [
            combine_axes(make_pooling_matrix(bins, rows, features), make_pooling_matrix(bins, columns, features))
            for bins in POOL_SIZES
        ]
        pooled = (torch.cat(pooling) @ channels_last(features).flatten(1, 2)).split([n * n for n in POOL_SIZES], 1)
        levels = [features]
        for bins, branch, cells in zip(POOL_SIZES, self.branches, pooled, strict=True):
            levels.append(resize_like(F.relu(branch(channels_first(cells.unflatten(1, (bins, bins))))), features))
        return F.relu(self.reduce(torch.cat(levels, 1)))


class SkipAttention(nn.Module):
    """SAM: the decoder's queries attend to the encoder's features."""

    def __init__(self, skip_width: int, query_width: int, width: int, heads: int, window: int) -> None:
        super().__init__()
        self.project_skip, self.project_query = conv3(skip_width, width), conv3(query_width, width)
        self.query = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width))
        self.key_value = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2 * width))
        self.attention = WindowAttention(window, heads)
        self.output = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        self.norm = nn.LayerNorm(width)

    def forward(self, skip: Tensor, query: Tensor) -> Tensor:
        grid = skip.shape[2:]
        # As lists of cells: OpenVINO's layer norm is ten times slower on maps.
        skip = channels_last(self.project_skip(skip)).flatten(1, 2)
        query = channels_last(self.project_query(query)).flatten(1, 2)
        operands = self.query(query), *self.key_value(skip).chunk(2, -1)
        attended = self.attention(*(operand.unflatten(1, grid) for operand in operands))
        cells = query + self.output(attended.flatten(1, 2))
        return channels_first((self.norm(cells + self.mlp(cells)) + skip + query).unflatten(1, grid))


class DepthEmbedder(nn.Module):
    def __init__(self, skip_widths: list[int], config: ModelConfig) -> None:
        super().__init__()
        self.initialiser = QueryInitialiser(skip_widths[0], config.query_width)
        query_widths = [config.query_width, *(width // 4 for width in config.sam_widths[:-1])]
        self.stages = nn.ModuleList(
            SkipAttention(skip, query, width, max(1, width // config.sam_head_width), config.sam_window)
            for skip, query, width in zip(skip_widths, query_widths, config.sam_widths, strict=True)
        )

    def forward(self, skips: list[Tensor]) -> Tensor:
        """`skips` run from coarse to fine; the result is on the finest grid."""
        features = self.initialiser(skips[0])
        for index, (stage, skip) in enumerate(zip(self.stages, skips, strict=True)):
            features = stage(skip, F.pixel_shuffle(features, 2) if index else features)
        return features
