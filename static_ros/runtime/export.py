"""The exporter's entry points. Importing this module does not import torch."""

from importlib.util import find_spec
from pathlib import Path

from static_ros.runtime.backend import BackendError
from static_ros.runtime.graph import Graph


def require_exporter() -> None:
    for module in ("torch", "onnxscript"):
        if not find_spec(module):
            raise BackendError(
                f"compiling a checkpoint needs {module}: "
                f"pip install {module}, or use a model directory made elsewhere by `static-ros export`"
            )


def export_checkpoint(checkpoint: Path, encoder_directory: Path | None, graph: Graph) -> None:
    from static_ros.model.storage import load_network
    from static_ros.runtime.onnx_export import export_graph

    export_graph(load_network(checkpoint, encoder_directory), graph)
