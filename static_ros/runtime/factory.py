"""A factory opens one backend at one precision."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from static_ros.camera import Size
from static_ros.runtime.backend import BackendValidationError, Progress, UnavailableError, describe_error
from static_ros.runtime.cache import CHECKSUM_FILE, compute_code_digest, compute_digest, get_or_build_entry
from static_ros.runtime.graph import Graph, GraphSource, format_size
from static_ros.runtime.session import Session

COMPILED_FILE, REJECTION_FILE = "compiled.bin", "rejection.txt"


@dataclass(frozen=True)
class BackendFactory(ABC):
    backend: ClassVar[str]
    precision: str

    @property
    def name(self) -> str:
        return f"{self.backend}-{self.precision}"

    @abstractmethod
    def open_session(self, source: GraphSource, size: Size, progress: Progress) -> Session: ...


class CompilingFactory(BackendFactory):
    """Compiles once, validates the result on this device, and caches it. Failures are cached too: builds are slow."""

    @abstractmethod
    def describe_platform(self) -> str:
        """The device and library versions that a compiled model is bound to."""

    @abstractmethod
    def compile(self, graph: Graph, progress: Progress) -> bytes: ...

    @abstractmethod
    def load(self, compiled: bytes) -> Session: ...

    def open_session(self, source: GraphSource, size: Size, progress: Progress) -> Session:
        def build(directory: Path) -> None:
            graph = source.get_graph(size, progress)
            progress(f"Compiling for {self.name} at {format_size(size)}; later starts will use the cache")
            try:
                compiled = self.compile(graph, progress)
            except (UnavailableError, MemoryError):
                raise
            except Exception as error:
                (directory / REJECTION_FILE).write_text(describe_error(error))
            else:
                (directory / COMPILED_FILE).write_bytes(compiled)

        def validate(directory: Path) -> None:
            try:
                source.get_graph(size, progress).validate_session(session, self.precision)
            except BackendValidationError as error:
                (directory / REJECTION_FILE).write_text(str(error))

        code = compute_code_digest(f"runtime/**/{self.backend}_*.py", "runtime/**/reference.py")
        key = compute_digest(source.compute_key(size), self.describe_platform(), code)
        name = f"{self.name}-{format_size(size)}-{key}"
        entry = get_or_build_entry(name, build)
        raise_cached_rejection(entry, entry)
        # Validation is a separate entry, so that a transient out-of-memory error does not discard the build.
        session = self.load((entry / COMPILED_FILE).read_bytes())
        raise_cached_rejection(
            get_or_build_entry(f"{name}-check-{(entry / CHECKSUM_FILE).read_text()}", validate), entry
        )
        return session


def raise_cached_rejection(validation_entry: Path, entry: Path) -> None:
    if (validation_entry / REJECTION_FILE).exists():
        raise BackendValidationError(
            f"{(validation_entry / REJECTION_FILE).read_text()} (delete {entry}* to try again)"
        )
