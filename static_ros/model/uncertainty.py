"""The standard deviation of each cell's log depth. The paper has no such output."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from static_ros.model.layers import conv3, image_mean, local_mean

# Logs of one standard deviation of log depth: 14% at the start of training, and always within 1% to 270%.
TYPICAL, LOWEST, HIGHEST = -2.0, -4.6, 1.0
WIDTH = 24


class UncertaintyHead(nn.Module):
    log_calibration: Tensor
    """The log ratio of the errors on held-out scenes to the predicted ones."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.local, self.overall = nn.Conv2d(inputs + 3, WIDTH, 1), nn.Conv2d(WIDTH, WIDTH, 1)
        self.output = conv3(WIDTH, 1)
        self.register_buffer("log_calibration", torch.zeros(()))

    def forward(self, embedded: Tensor, log_depth: Tensor, floor_known: Tensor) -> Tensor:
        """The log of one standard deviation of log depth, [B, 1, h, w]."""
        edges = torch.tanh(8 * (log_depth - local_mean(log_depth, 3)).abs())
        hidden = F.relu(self.local(torch.cat([embedded, log_depth - 1, 2 * edges, floor_known], 1)))
        hidden = F.relu(hidden + self.overall(image_mean(hidden)))
        # Left out in training, which would learn to undo it.
        calibration = 0 if self.training else self.log_calibration
        return (self.output(hidden).float() + TYPICAL + calibration).clamp(LOWEST, HIGHEST)
