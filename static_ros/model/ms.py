"""The Masked Static module (STATIC, section 3.5), for the area that holds still."""

from torch import Tensor, nn

from static_ros.model.config import ModelConfig
from static_ros.model.cross_frame import CrossFrameAttention, GatedFeatures, Refinement


class MaskedStatic(nn.Module):
    def __init__(self, config: ModelConfig, feature_width: int) -> None:
        super().__init__()
        temporal = config.temporal
        self.attention = CrossFrameAttention(
            config.context_width, temporal.attention_width, temporal.ms_window, centre_bias=9.0
        )
        self.refinement = Refinement(config.context_width, feature_width, temporal.hidden_width, initial_keep_logit=2.0)

    def forward(
        self, context: Tensor, other: Tensor, mask: Tensor, change_features: Tensor, limit: Tensor
    ) -> GatedFeatures:
        """Equation 4: Zstatic."""
        static = 1 - mask
        aligned = self.attention(context * static, other * static, other)
        return self.refinement(context, aligned, static, change_features, limit)
