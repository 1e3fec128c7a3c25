"""The files that an export writes for one input size."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from static_ros.camera import Size
from static_ros.runtime.backend import Progress
from static_ros.runtime.reference import GoldenOutputs
from static_ros.runtime.session import Session, SessionBackend


def format_size(size: Size) -> str:
    return "{}x{}".format(*size)


@dataclass(frozen=True)
class Graph:
    """The files of the streaming step at one size."""

    directory: Path
    size: Size

    def get_onnx_path(self, precision: str) -> Path:
        return self._get_path(f"{precision}.onnx")

    @property
    def reference(self) -> Path:
        return self._get_path("reference.npz")

    @property
    def ranges(self) -> Path:
        """The [2, channels] input range of each MatMul node that may run in INT8."""
        return self._get_path("ranges.npz")

    def validate_session(self, session: Session, precision: str) -> dict[str, float]:
        """The maximum difference of each output from the reference. Raises BackendValidationError above tolerance."""
        return GoldenOutputs.load(self.reference).validate(SessionBackend(session), precision)

    def _get_path(self, suffix: str) -> Path:
        return self.directory / f"{format_size(self.size)}.{suffix}"


class GraphSource(Protocol):
    """A model that backends can open."""

    supports_int8: bool
    supports_torch: bool

    def compute_key(self, size: Size) -> str:
        """The cache key, which changes with anything that changes the graph."""

    def get_graph(self, size: Size, progress: Progress) -> Graph:
        """Exports the graph on first use."""

    def open_torch_session(self, size: Size, device: str, precision: str) -> Session:
        """Called only if `supports_torch`."""
