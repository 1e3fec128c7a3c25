"""The deployed graph: (image, controls, state, motion) to (outputs, state), with each frame encoded once."""

import copy

import torch
from torch import Tensor, nn

from static_ros.model.adapters import LoRALinear
from static_ros.model.controls import MOTION_CHANNELS
from static_ros.model.dinov2 import PATCH, Dinov2Encoder
from static_ros.model.layers import channels_last
from static_ros.model.network import StaticNetwork
from static_ros.model.recurrent_state import RecurrentState

# Sky must be about 88% likely: an obstacle taken for sky is the worst error.
SKY_LOGIT = 2.0


class StreamingStep(nn.Module):
    """A private copy of `network`, fixed to one (width, height)."""

    def __init__(self, network: StaticNetwork, size: tuple[int, int]) -> None:
        super().__init__()
        self.network = copy.deepcopy(network)
        width, height = size
        for module in self.network.modules():
            if isinstance(module, LoRALinear):
                module.merge()
            elif isinstance(module, Dinov2Encoder):
                module.positions = nn.Parameter(module.positions_at(height // PATCH, width // PATCH))
        cell = network.config.encoder.cell
        self.state_shape = (1, sum(RecurrentState.widths(network.config)), height // cell, width // cell)
        takes_motion = network.config.temporal.takes_tracker_motion
        self.motion_shape = (1, MOTION_CHANNELS, *self.state_shape[2:]) if takes_motion else None
        extra = ("uncertainty",) if network.config.uncertainty else ()
        self.output_names = ("inverse_depth", "normals", "mask", *extra, "next_state")
        self.eval().requires_grad_(False)

    def forward(
        self, image: Tensor, controls: Tensor, state: Tensor, motion: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        """Inverse depth [1, H, W], 0 for sky; normals [1, h, w, 3]; mask probability [1, h, w]; where the network
        has it, uncertainty [1, h, w]; and the next state."""
        normalised = self.network.normalise(image)
        frame = self.network.encode(normalised, controls)
        fused = self.network.temporal(frame, state, controls, motion)
        prediction = self.network.decode(frame, normalised, fused.video)
        inverse_depth = torch.exp(-prediction.log_depth) * (prediction.sky_logit < SKY_LOGIT).to(state.dtype)
        maps = inverse_depth[:, 0], channels_last(prediction.normals), fused.mask_logit.sigmoid()[:, 0]
        extra = () if frame.log_uncertainty is None else (frame.log_uncertainty.exp()[:, 0],)
        return *maps, *extra, fused.state
