"""Sources of a prior model's graphs. All loading and exporting runs in a subprocess, and its result is cached."""

import os
import re
import sys
from collections.abc import Callable
from pathlib import Path

from static_ros.camera import Size
from static_ros.errors import InputError, MissingDependencyError
from static_ros.runtime.backend import BackendValidationError, Progress
from static_ros.runtime.cache import compute_code_digest, compute_digest, get_or_build_entry
from static_ros.runtime.export import require_exporter
from static_ros.runtime.factory import REJECTION_FILE, raise_cached_rejection
from static_ros.runtime.graph import format_size
from static_ros.runtime.prior_graph import PriorDescription, PriorGraph
from static_ros.runtime.session import Session
from static_ros.runtime.subprocess_runner import run_in_subprocess

DESCRIPTION_FILE = "description.json"
GRAPH_CODE = ("model/hub_model.py", "runtime/onnx_*.py", "runtime/prior_*.py", "runtime/reference.py")
HUB_ID_PATTERN = r"\w[\w.-]*(/[\w.-]+)?"
MODEL_FILE_SUFFIXES = (".json", ".safetensors", ".bin")


class PriorSource:
    """`name` is a hub id, a directory or an ONNX file."""

    supports_int8 = False

    def __init__(self, name: str | Path, progress: Progress) -> None:
        self.name = os.path.expanduser(name)  # noqa: PTH111 (pathlib's raises on "~name" for an unknown user)
        self.is_onnx = self.name.lower().endswith(".onnx")
        self.supports_torch = not self.is_onnx
        self._key = compute_digest(*self._list_key_parts(), compute_code_digest(*GRAPH_CODE))

        def build(directory: Path) -> None:
            progress(f"Loading the prior model {self.name}")
            description = run_in_subprocess(_describe_model, self.name, self.is_onnx)
            (directory / DESCRIPTION_FILE).write_text(description.model_dump_json())

        entry = get_or_build_entry(f"prior-{self._key}", build)
        self.description = PriorDescription.model_validate_json((entry / DESCRIPTION_FILE).read_bytes())

    def compute_key(self, size: Size) -> str:
        return compute_digest(self._key, format_size(size))

    def get_graph(self, size: Size, progress: Progress) -> PriorGraph:
        def build(directory: Path) -> None:
            if not self.is_onnx:
                require_exporter()
            progress(f"Exporting the prior model at {format_size(size)}")
            try:
                run_in_subprocess(_export_model, self.name, self.is_onnx, PriorGraph(directory, size))
            except BackendValidationError as error:
                (directory / REJECTION_FILE).write_text(str(error))

        entry = get_or_build_entry(f"prior-{format_size(size)}-{self.compute_key(size)}", build)
        raise_cached_rejection(entry, entry)
        return PriorGraph(entry, size)

    def open_torch_session(self, size: Size, device: str, precision: str) -> Session:
        _configure_hub_client()
        from static_ros.runtime.prior_hub import PriorModule, create_torch_session

        return create_torch_session(PriorModule(self.name), size, device)

    def _list_key_parts(self) -> list[str | Path]:
        """Local models are keyed by content. A hub id is its own key, so a warm start makes no request."""
        path = Path(self.name)
        if self.is_onnx:
            if not os.path.isfile(path):  # noqa: PTH113 (pathlib's raises on an overlong name)
                raise InputError(f"Cannot load the depth model {self.name}: there is no such file")
            # External weights are conventionally named after the graph, as in model.onnx_data.
            return sorted(each for each in path.parent.iterdir() if each.name.startswith(path.name) and each.is_file())
        if os.path.isdir(path):  # noqa: PTH112
            return [self.name, *sorted(each for each in path.iterdir() if each.suffix in MODEL_FILE_SUFFIXES)]
        if os.path.exists(path) or not re.fullmatch(HUB_ID_PATTERN, self.name):  # noqa: PTH110
            raise InputError(f"Cannot load the depth model {self.name}: it is no hub id, directory or .onnx file")
        return [self.name]


def _configure_hub_client() -> None:
    """huggingface_hub reads these variables when it is imported."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")


def _describe_model(name: str, is_onnx: bool) -> PriorDescription:
    return _import_functions(is_onnx)[0](name)


def _export_model(name: str, is_onnx: bool, graph: PriorGraph) -> None:
    _import_functions(is_onnx)[1](name, graph)


def _import_functions(is_onnx: bool) -> tuple[Callable[[str], PriorDescription], Callable[[str, PriorGraph], None]]:
    try:
        if is_onnx:
            from static_ros.runtime.prior_onnx import describe_onnx_model, export_onnx_model

            return describe_onnx_model, export_onnx_model
        _configure_hub_client()
        from static_ros.runtime.prior_hub import describe_hub_model, export_hub_model

        return describe_hub_model, export_hub_model
    except ImportError as error:
        raise MissingDependencyError(
            f"This prior model needs {error.name}: pip install {error.name}. An ONNX file needs no torch"
        ) from error
