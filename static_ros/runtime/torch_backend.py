"""The streaming step in torch: the reference on a CPU; FP16 and one CUDA graph a frame on a GPU."""

import torch
from torch import Tensor, nn

from static_ros.camera import Size
from static_ros.model.network import StaticNetwork
from static_ros.model.step import StreamingStep
from static_ros.runtime.session import SessionBackend
from static_ros.runtime.torch_session import TorchSession

CONTROL_COUNT = 8


class DeployedStep(StreamingStep):
    """The exported module. It adds the `state_level` output to those of the step."""

    def __init__(self, network: StaticNetwork, size: Size) -> None:
        super().__init__(network, size)
        self.output_names = ("state_level", *self.output_names)
        self.size = size

    def create_example_inputs(self) -> dict[str, Tensor]:
        """By graph input name, in the order of `forward`'s arguments."""
        width, height = self.size
        return {
            "image": torch.zeros(1, height, width, 3, dtype=torch.uint8),
            "controls": torch.ones(1, CONTROL_COUNT),
            "state": torch.zeros(self.state_shape),
            **({"motion": torch.zeros(self.motion_shape)} if self.motion_shape else {}),
        }

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:  # type: ignore[override]
        *maps, next_state = super().forward(*inputs)
        return next_state.abs().mean((1, 2, 3))[:, None], *maps, next_state


class HalfPrecision(nn.Module):
    """Runs an encoder's products in FP16. Autocast keeps its norms in FP32."""

    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder
        for name, module in encoder.named_modules():
            if isinstance(module, nn.Linear | nn.Conv2d):
                module.half()
            if name.endswith((".query", ".key")):  # SwinV2 normalises them, with an epsilon that is 0 in FP16.
                module.register_forward_hook(lambda _module, _inputs, output: output.float())

    def forward(self, image: Tensor, viewpoint: Tensor) -> list[Tensor]:
        with torch.autocast(image.device.type, torch.float16, cache_enabled=False):  # The cache breaks CUDA graphs.
            return [features.float() for features in self.encoder(image, viewpoint)]


def create_torch_backend(network: StaticNetwork, size: Size, device: str = "cpu", half: bool = False) -> SessionBackend:
    module = DeployedStep(network, size).to(device)
    if half:
        module.network.add_module("encoder", HalfPrecision(module.network.encoder))
    return SessionBackend(TorchSession(module, module.create_example_inputs(), module.output_names, device))
