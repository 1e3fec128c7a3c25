"""The Surface Normal Similarity module (STATIC, section 3.4), for the dynamic area."""

import torch
from torch import Tensor, nn

from static_ros.model.config import ModelConfig
from static_ros.model.cross_frame import CrossFrameAttention, GatedFeatures, Refinement


class SurfaceNormalSimilarity(nn.Module):
    def __init__(self, config: ModelConfig, feature_width: int) -> None:
        super().__init__()
        temporal = config.temporal
        self.similarity = CrossFrameAttention(
            config.context_width + config.normal_width, temporal.attention_width, temporal.sns_window, centre_bias=8.0
        )
        self.refinement = Refinement(
            config.context_width, feature_width, temporal.hidden_width, initial_keep_logit=-1.0
        )

    def forward(
        self,
        own: tuple[Tensor, Tensor],
        other: tuple[Tensor, Tensor],
        mask: Tensor,
        change_features: Tensor,
        limit: Tensor,
    ) -> GatedFeatures:
        """`own` and `other` are each frame's (Zd, Zn). Equation 3 aligns the other's Zd; the result is Zdyna."""
        aligned = self.similarity(torch.cat(own, 1) * mask, torch.cat(other, 1), other[0])
        return self.refinement(own[0], aligned, mask, change_features, limit)
