"""The bare network of Depth Anything V2 (Yang and others, 2024). Its weights are random, which costs the same."""

import torch
from torch import Tensor, nn

from static_ros.camera import Size
from static_ros.errors import import_optional
from static_ros.runtime.graph import Graph
from static_ros.runtime.onnx_export import trace_graph
from static_ros.runtime.onnx_files import write_onnx_files
from static_ros.runtime.torch_session import TorchSession

HEAD_WIDTH = 64


class BaselineNetwork(nn.Module):
    """Small and Base differ only in `width`, the encoder's. Like our graph, it takes uint8 [1, H, W, 3]."""

    def __init__(self, width: int) -> None:
        super().__init__()
        transformers = import_optional("transformers", "bench")
        encoder = transformers.Dinov2Config(
            hidden_size=width,
            num_attention_heads=width // HEAD_WIDTH,
            image_size=518,
            out_indices=[3, 6, 9, 12],
            reshape_hidden_states=False,
        )
        config = transformers.DepthAnythingConfig(
            backbone_config=encoder,
            reassemble_hidden_size=width,
            neck_hidden_sizes=[width // 8, width // 4, width // 2, width],
            fusion_hidden_size=width // 6,
        )
        self.network = transformers.DepthAnythingForDepthEstimation(config)
        self.eval().requires_grad_(False)

    def forward(self, image: Tensor) -> tuple[Tensor]:
        pixels = image.float().permute(0, 3, 1, 2) / 64 - 2
        return (self.network(pixels.to(self.network.dtype)).predicted_depth.float(),)


def export_baseline(width: int, graph: Graph) -> None:
    write_onnx_files(trace_graph(BaselineNetwork(width), _create_example_inputs(graph.size), ["output"]), graph)


def create_torch_session(width: int, size: Size, device: str, precision: str) -> TorchSession:
    network = BaselineNetwork(width).to(device, torch.float16 if precision == "fp16" else torch.float32)
    return TorchSession(network, _create_example_inputs(size), ["output"], device)


def _create_example_inputs(size: Size) -> dict[str, Tensor]:
    return {"image": torch.zeros(1, size[1], size[0], 3, dtype=torch.uint8)}
