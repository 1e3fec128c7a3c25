"""The video modules as the paper wires them (STATIC, figure 2): difference mask, then SNS and MS, then fusion."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from static_ros.model.camera_encoding import control, encode_camera
from static_ros.model.change_features import CHANGE_FEATURE_WIDTH, compute_change_features
from static_ros.model.config import ModelConfig
from static_ros.model.context import LOG_DEPTH, NORMALS
from static_ros.model.controls import CARRY, FX, FY, INTERVAL, MOTION_CHANNELS
from static_ros.model.cross_frame import GatedFeatures
from static_ros.model.difference_mask import DifferenceMask
from static_ros.model.frame import FrameFeatures
from static_ros.model.fusion import Fusion
from static_ros.model.motion import Motion, add_photometric_residuals, assume_no_motion
from static_ros.model.ms import MaskedStatic
from static_ros.model.network_motion import CameraMotion
from static_ros.model.recurrent_state import (
    RecurrentState,
    compute_max_history_weight,
    compute_process_noise,
    update_effective_frame_count,
)
from static_ros.model.sns import SurfaceNormalSimilarity

# Added to the mask's logit in a frame without history, where nothing can have changed.
NO_CHANGE_LOGIT = -30.0


class Fused(NamedTuple):
    video: Tensor  # Zv
    raw_mask: Tensor  # Md
    mask_logit: Tensor  # of Ml
    state: Tensor


class TemporalModules(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        self.motion = CameraMotion()
        self.mask = DifferenceMask(CHANGE_FEATURE_WIDTH, config.temporal.hidden_width)
        self.sns = SurfaceNormalSimilarity(config, CHANGE_FEATURE_WIDTH)
        self.ms = MaskedStatic(config, CHANGE_FEATURE_WIDTH)
        self.fusion = Fusion(CHANGE_FEATURE_WIDTH, config.temporal.hidden_width // 2)

    def forward(
        self, frame: FrameFeatures, state: Tensor, controls: Tensor, motion: Motion | Tensor | None = None
    ) -> Fused:
        """With an interval of 0 the state is ignored, and Zv is the frame's own Zd.

        `motion` is either complete, or the tracker's part of it.
        """
        interval, carry, context = control(controls, INTERVAL), control(controls, CARRY), frame.context
        has_previous_frame = (interval > 0).to(state.dtype)
        other = RecurrentState(*state.split(RecurrentState.widths(self.config), 1))
        if not isinstance(motion, Motion):
            motion = self.measure_motion(frame, F.pixel_shuffle(other.grey, 2), controls, motion)
        other = other.moved(motion)
        depth_step, age = (context[:, LOG_DEPTH] - other.context[:, LOG_DEPTH]).detach(), other.age * has_previous_frame
        other = other._replace(
            age=age / (1 + age * compute_process_noise(depth_step, motion, interval, self.config.temporal))
        )
        change_features, limit = (
            compute_change_features(context, other, motion, interval),
            compute_max_history_weight(other.age),
        )

        raw_mask, mask_logit = self.mask(context[:, NORMALS], other.context[:, NORMALS], change_features)
        mask = torch.sigmoid(mask_logit) * has_previous_frame
        none = torch.zeros_like(mask)
        static, dynamic = GatedFeatures((1 - mask) * context, none), GatedFeatures(mask * context, none)
        if self.config.temporal.use_ms:
            static = self.ms(context, other.context, mask, change_features, limit)
        if self.config.temporal.use_sns:
            dynamic = self.sns((context, frame.normal_features), other[:2], mask, change_features, limit)
        video, history_weight = self.fusion(context, static, dynamic, change_features)

        next_state = RecurrentState.of(frame)._replace(
            context=context + carry * (video - context),
            mask=carry * mask,
            age=update_effective_frame_count(other.age, carry * history_weight.detach()),
        )
        return Fused(video, raw_mask, mask_logit + NO_CHANGE_LOGIT * (1 - has_previous_frame), next_state.state())

    def measure_motion(
        self, frame: FrameFeatures, other_grey: Tensor, controls: Tensor, tracker_motion: Tensor | None = None
    ) -> Motion:
        """A model that takes the tracker's motion assumes a fixed camera where `tracker_motion` is None."""
        log_depth, cell = frame.context[:, LOG_DEPTH].detach(), self.config.encoder.cell
        with torch.autocast(log_depth.device.type, enabled=False):
            if not self.config.temporal.compensate_motion:
                return assume_no_motion(frame.grey, other_grey)
            if self.config.temporal.takes_tracker_motion:
                if tracker_motion is None:
                    tracker_motion = torch.zeros_like(log_depth).repeat(1, MOTION_CHANNELS, 1, 1)
                return add_photometric_residuals(tracker_motion, frame.grey, other_grey)
            view = encode_camera(controls, log_depth.shape[2], log_depth.shape[3], cell)
            return self.motion(frame.grey, other_grey, log_depth, view, controls[:, FX : FY + 1, None, None] / cell)
