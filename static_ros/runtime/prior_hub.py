"""Describes, exports and runs a `transformers` depth model as a prior model."""

from functools import partial

import torch
from torch import Tensor, nn

from static_ros.camera import Size
from static_ros.model.hub_model import load_depth_model
from static_ros.runtime.backend import BackendValidationError, describe_error
from static_ros.runtime.prior_graph import PriorDescription, PriorGraph, run_session
from static_ros.runtime.torch_session import TorchSession

ASPECT_RATIOS = ((4, 3), (16, 9), (1, 1), (3, 4), (9, 16), (7, 3), (10, 3))


class PriorModule(nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.model = load_depth_model(name)
        self.eval()

    def forward(self, image: Tensor) -> tuple[Tensor]:
        return (self.model(image),)


def describe_hub_model(name: str) -> PriorDescription:
    model = load_depth_model(name)
    sizes = sorted({model.get_input_size(*ratio) for ratio in ASPECT_RATIOS})
    return PriorDescription(
        is_metric=model.is_metric, max_depth=model.max_depth, training_focal=model.training_focal, input_sizes=sizes
    )


def create_torch_session(module: PriorModule, size: Size, device: str) -> TorchSession:
    return TorchSession(module.to(device), _create_example_inputs(size), ["output"], device)


def export_hub_model(name: str, graph: PriorGraph) -> None:
    from static_ros.runtime.onnx_export import trace_graph
    from static_ros.runtime.onnx_files import write_onnx_files

    module = PriorModule(name)
    try:
        graph.record_reference(partial(run_session, create_torch_session(module, graph.size, "cpu")))
        write_onnx_files(trace_graph(module, _create_example_inputs(graph.size), ["output"]), graph)
    except (OSError, MemoryError):
        raise
    except Exception as error:  # An unsupported operator, data-dependent control flow, or more than 2 GB of weights.
        raise BackendValidationError(f"it does not export to ONNX: {describe_error(error)[:300]}") from error


def _create_example_inputs(size: Size) -> dict[str, Tensor]:
    return {"image": torch.zeros(1, size[1], size[0], 3, dtype=torch.uint8)}
