"""The depth context Zd. Its first channels have a meaning, so that camera motion can correct a propagated one."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from static_ros.model.camera_encoding import CameraEncoding
from static_ros.model.depth_calibration import apply_depth_calibration
from static_ros.model.layers import zero_initialised

LOG_DEPTH, SKY, NORMALS, FREE = slice(0, 1), slice(1, 2), slice(2, 5), slice(5, None)
# Both logs are of metres. They keep every later exponential finite in FP16.
MIN_LOG_DEPTH, MAX_LOG_DEPTH = -3.0, 6.0
TYPICAL_LOG_DEPTH = 1.1


class ContextProjection(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.mix = nn.Conv2d(inputs, inputs, 1)
        self.geometry = zero_initialised(nn.Conv2d(2 * inputs, 3, 1))
        self.free = nn.Conv2d(2 * inputs, width - FREE.start, 1)

    def forward(self, embedded: Tensor, normals: Tensor, view: CameraEncoding, depth_calibration: float) -> Tensor:
        embedded = torch.cat([embedded, F.gelu(self.mix(embedded))], 1)
        # Eight bits of mantissa would put steps into the depth.
        with torch.autocast(embedded.device.type, enabled=False):
            relative_depth, sky, floor = self.geometry(embedded.float()).chunk(3, 1)
        log_depth = 0.5 * relative_depth + TYPICAL_LOG_DEPTH + view.log_focal
        if depth_calibration:  # With a mount, the floor gives the scale.
            log_depth = apply_depth_calibration(log_depth, depth_calibration * (1 - view.mount_known))
        log_depth = log_depth + torch.sigmoid(floor - 2) * view.floor_known * (view.log_floor_depth - log_depth)
        log_depth = log_depth.clamp(MIN_LOG_DEPTH, MAX_LOG_DEPTH)
        return torch.cat([log_depth, torch.tanh(0.25 * sky - 0.5), normals, torch.tanh(self.free(embedded)).float()], 1)
