"""Sources of ONNX graphs: a checkpoint, exported on first use, or a directory written by `static-ros export`."""

from pathlib import Path

from static_ros.camera import Size
from static_ros.model.checkpoint import read_checkpoint, resolve_model_path
from static_ros.runtime.backend import Progress
from static_ros.runtime.cache import compute_code_digest, compute_digest, get_or_build_entry
from static_ros.runtime.export import export_checkpoint, require_exporter
from static_ros.runtime.graph import Graph, format_size
from static_ros.runtime.model_directory import ModelDirectory
from static_ros.runtime.reference import GoldenOutputs
from static_ros.runtime.session import Session
from static_ros.runtime.subprocess_runner import run_in_subprocess

# The code that determines an exported graph, and the files among it that only locate and load weights.
GRAPH_CODE = ("model/**/*.py", "runtime/**/onnx_*.py", "runtime/**/torch_backend.py", "runtime/**/reference.py")
LOADING_CODE = ("model/checkpoint*.py", "model/presets.py", "model/pretrained.py", "model/storage.py")


class CheckpointSource:
    supports_torch = True

    def __init__(self, path: Path, encoder_directory: Path | None = None) -> None:
        self.path, self.encoder_directory = path, encoder_directory
        self.config = read_checkpoint(path).config
        self.supports_int8 = self.config.encoder.has_adapters  # Only adapted layers record the ranges for INT8.

    def compute_key(self, size: Size) -> str:
        return compute_digest(self.path, format_size(size), compute_code_digest(*GRAPH_CODE, exclude=LOADING_CODE))

    def get_graph(self, size: Size, progress: Progress) -> Graph:
        def build(directory: Path) -> None:
            require_exporter()
            progress(f"Exporting the model at {format_size(size)}")
            # Importing torch here would keep 1 GB resident for the life of the process.
            run_in_subprocess(export_checkpoint, self.path, self.encoder_directory, Graph(directory, size))

        return Graph(get_or_build_entry(f"graph-{format_size(size)}-{self.compute_key(size)}", build), size)

    def open_torch_session(self, size: Size, device: str, precision: str) -> Session:
        from static_ros.model.storage import load_network
        from static_ros.runtime.torch_backend import create_torch_backend

        network = load_network(self.path, self.encoder_directory)
        backend = create_torch_backend(network, size, device, half=precision == "fp16")
        if (device, precision) != ("cpu", "fp32"):
            GoldenOutputs.record(create_torch_backend(network, size), size).validate(backend, precision)
        return backend.session


Source = CheckpointSource | ModelDirectory


def open_model(model: Path | str | None, encoder_directory: Path | None = None) -> Source:
    path = resolve_model_path(model)
    return ModelDirectory(path) if path.is_dir() else CheckpointSource(path, encoder_directory)
