"""The torch backend's factory. It is a separate module so that listing backends does not import torch."""

from dataclasses import dataclass
from importlib.metadata import distributions

from static_ros.camera import Size
from static_ros.runtime.backend import BackendError, Progress, import_library
from static_ros.runtime.factory import BackendFactory
from static_ros.runtime.graph import GraphSource
from static_ros.runtime.session import Session


def torch_may_have_cuda() -> bool:
    return any(not installed.version.endswith("+cpu") for installed in distributions(name="torch"))


@dataclass(frozen=True)
class TorchFactory(BackendFactory):
    backend = "torch"
    device: str

    @property
    def name(self) -> str:
        return f"{self.backend}-{self.device}-{self.precision}"

    def open_session(self, source: GraphSource, size: Size, progress: Progress) -> Session:
        torch = import_library("torch", "pip install torch")
        if self.device == "cuda" and not torch.cuda.is_available():
            raise BackendError(f"torch {torch.__version__} cannot reach the GPU")
        return source.open_torch_session(size, self.device, self.precision)
