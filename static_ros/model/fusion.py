"""Joins the static and dynamic areas into the video feature Zv (STATIC, end of section 3.5)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from static_ros.model.context import LOG_DEPTH
from static_ros.model.cross_frame import GatedFeatures
from static_ros.model.layers import conv3, image_mean, local_mean, zero_initialised


class Fusion(nn.Module):
    """Cells without history, such as those that just entered the view, take their neighbours' correction."""

    def __init__(self, feature_width: int, width: int) -> None:
        super().__init__()
        self.shares = nn.Sequential(
            nn.Conv2d(feature_width + 2, width, 1), nn.ReLU(), zero_initialised(conv3(width, 2))
        )

    def forward(
        self, context: Tensor, static: GatedFeatures, dynamic: GatedFeatures, change_features: Tensor
    ) -> GatedFeatures:
        video, history_weight = static.features + dynamic.features, static.history_weight + dynamic.history_weight
        both = torch.cat([(video - context)[:, LOG_DEPTH], history_weight], 1)

        def extrapolate_correction(means: Tensor) -> Tensor:
            """Limited to the neighbours' history weight: more would amplify an error from frame to frame."""
            correction, neighbour_weight = means.chunk(2, 1)
            return correction * F.relu(neighbour_weight - history_weight) / (neighbour_weight + 1e-3)

        shares = torch.sigmoid(
            self.shares(torch.cat([static.history_weight, dynamic.history_weight, change_features], 1)).float()
        )
        nearby, overall = shares[:, :1], (1 - shares[:, :1]) * shares[:, 1:]
        shift = nearby * extrapolate_correction(local_mean(both, 9)) + overall * extrapolate_correction(
            image_mean(both)
        )
        return GatedFeatures(video + F.pad(shift, (0, 0, 0, 0, 0, video.shape[1] - 1)), history_weight)
