"""STATIC: Surface Temporal Affine for Time Consistency in Video Monocular Depth Estimation (figure 2)."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from static_ros.model.camera_encoding import VIEWPOINT_CHANNELS, encode_camera
from static_ros.model.config import ModelConfig
from static_ros.model.context import LOG_DEPTH, NORMALS, ContextProjection
from static_ros.model.dinov2 import Dinov2Encoder
from static_ros.model.embedder import DepthEmbedder
from static_ros.model.flow import downsample_to_grey
from static_ros.model.frame import FrameFeatures
from static_ros.model.head import DepthHead
from static_ros.model.layers import unit
from static_ros.model.normal_decoder import NormalDecoder
from static_ros.model.recurrent_state import RecurrentState
from static_ros.model.swinv2 import Swinv2Encoder
from static_ros.model.temporal import Fused, TemporalModules
from static_ros.model.uncertainty import UncertaintyHead

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
STEM_WIDTH = 17


class Prediction(NamedTuple):
    log_depth: Tensor  # [B, 1, H, W], of metres
    sky_logit: Tensor  # [B, 1, H, W]
    normals: Tensor  # [B, 3, h, w], on the feature grid
    log_uncertainty: Tensor | None  # [B, 1, h, w]


class StaticNetwork(nn.Module):
    """Images are uint8 [B, H, W, 3], with sides that are multiples of four cells. Controls are [B, 8]."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        cell = config.encoder.cell
        self.encoder = (Dinov2Encoder if config.encoder.kind == "dinov2" else Swinv2Encoder)(config.encoder)
        self.stem = nn.Conv2d(3, STEM_WIDTH, cell, cell)
        coarse, middle, fine = self.encoder.widths
        skip_widths = [coarse, middle, fine + STEM_WIDTH + VIEWPOINT_CHANNELS]
        self.embedder = DepthEmbedder(skip_widths, config)
        self.normal_decoder = NormalDecoder([*skip_widths[:2], config.sam_widths[-1]], config.normal_width)
        self.context = ContextProjection(config.sam_widths[-1], config.context_width)
        self.temporal = TemporalModules(config)
        self.head = DepthHead(config.context_width, config.head_width, cell)
        self.uncertainty = UncertaintyHead(config.sam_widths[-1]) if config.uncertainty else None
        self.register_buffer("mean", torch.tensor(IMAGENET_MEAN).reshape(1, 3, 1, 1), persistent=False)
        self.register_buffer("deviation", torch.tensor(IMAGENET_STD).reshape(1, 3, 1, 1), persistent=False)

    def normalise(self, images: Tensor) -> Tensor:
        # The cast comes first because TensorRT cannot transpose uint8.
        return (images.float().permute(0, 3, 1, 2) / 255 - self.mean) / self.deviation

    def encode(self, normalised: Tensor, controls: Tensor, features: list[Tensor] | None = None) -> FrameFeatures:
        """All the work that depends on one frame alone. `features`, if given, replace the encoder's output."""
        cell = self.config.encoder.cell
        rows, columns = normalised.shape[2] // cell, normalised.shape[3] // cell
        view = encode_camera(controls, rows, columns, cell)
        coarse, middle, fine = features or self.encoder(normalised, view.features)
        stem = F.gelu(self.stem(normalised))
        embedded = self.embedder(
            [coarse, middle, torch.cat([fine.to(stem.dtype), stem, view.features.to(stem.dtype)], 1)]
        )
        normals, normal_features = self.normal_decoder([coarse, middle, embedded])
        grey = downsample_to_grey(normalised * self.deviation + self.mean, rows, columns)
        context = self.context(embedded, normals, view, self.config.depth_calibration)
        frame = FrameFeatures(context, normal_features, grey)
        if self.uncertainty is None:
            return frame
        log_depth = frame.context[:, LOG_DEPTH].detach()
        return frame._replace(log_uncertainty=self.uncertainty(embedded, log_depth, view.floor_known))

    def decode(self, frame: FrameFeatures, normalised: Tensor, video: Tensor | None = None) -> Prediction:
        """From the fused features `video`, or else from the frame's own."""
        context = frame.context if video is None else video
        log_depth, sky_logit = self.head(context, normalised)
        return Prediction(log_depth, sky_logit, unit(context[:, NORMALS]), frame.log_uncertainty)

    def forward(self, first: Tensor, second: Tensor, controls: Tensor) -> list[tuple[Prediction, Fused]]:
        """The paper's pair forward: each of two frames is predicted with the other as its memory."""
        images = [self.normalise(first), self.normalise(second)]
        frames = [self.encode(image, controls) for image in images]
        fused = [
            self.temporal(own, RecurrentState.of(other).state(), controls) for own, other in (frames, frames[::-1])
        ]
        return [(self.decode(frames[i], images[i], fused[i].video), fused[i]) for i in range(2)]
