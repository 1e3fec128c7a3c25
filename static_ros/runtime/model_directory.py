"""The model directory: exported graphs for a robot with no network and no torch."""

from collections.abc import Iterable
from pathlib import Path
from typing import NoReturn

from pydantic import BaseModel, ValidationError

from static_ros.camera import Size
from static_ros.errors import InputError
from static_ros.files import atomic_path
from static_ros.model.checkpoint import read_checkpoint
from static_ros.model.config import ModelConfig
from static_ros.runtime.backend import Progress
from static_ros.runtime.cache import compute_digest
from static_ros.runtime.export import export_checkpoint, require_exporter
from static_ros.runtime.graph import Graph, format_size

# Graphs of format 1 have no uncertainty output, and those of formats 1 and 2 no motion input.
FORMAT_VERSION = 4
MANIFEST_FILE = "manifest.json"


class Versioned(BaseModel):
    format_version: int


class Manifest(Versioned):
    config: ModelConfig
    sizes: list[Size]
    # Of every other file, by relative path.
    digests: dict[str, str]


class ModelDirectory:
    supports_torch = False

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            text = (path / MANIFEST_FILE).read_bytes()
            version = Versioned.model_validate_json(text).format_version
            if not 1 <= version <= FORMAT_VERSION:
                raise InputError(
                    f"{path} has format {version}, and this release reads 1 to {FORMAT_VERSION}: upgrade static_ros"
                )
            manifest = Manifest.model_validate_json(text)
        except (OSError, ValidationError) as error:
            raise InputError(f"{path} has no valid {MANIFEST_FILE} from `static-ros export`: {error}") from error
        self.config, self._manifest = manifest.config, manifest
        self.supports_int8 = self.config.encoder.has_adapters

    def compute_key(self, size: Size) -> str:
        if size not in self._manifest.sizes:
            raise InputError(
                f"{self.path} has no {format_size(size)} graph, "
                f"only {', '.join(map(format_size, self._manifest.sizes))}: "
                "use the size setting that it was exported with, or export again with --size"
            )
        return compute_digest(format_size(size), *self._manifest.digests.values())

    def get_graph(self, size: Size, progress: Progress) -> Graph:
        for name, expected in self._manifest.digests.items():
            path = self.path / name
            if not path.is_file() or compute_digest(path) != expected:
                raise InputError(f"{path} is missing or corrupt: copy the model directory again")
        return Graph(self.path, size)

    def open_torch_session(self, size: Size, device: str, precision: str) -> NoReturn:
        raise TypeError("an exported directory has no torch module")


def write_model_directory(
    checkpoint: Path,
    encoder_directory: Path | None,
    output_directory: Path,
    scales: Iterable[float],
    progress: Progress,
) -> None:
    """A graph for each of the model's aspect ratios at each scale. The directory is written atomically."""
    if output_directory.exists() and not (output_directory.is_dir() and not any(output_directory.iterdir())):
        raise InputError(f"{output_directory} already exists: name a new or empty directory")
    config = read_checkpoint(checkpoint).config
    require_exporter()
    sizes = sorted({config.input_size(*size, scale) for scale in scales for size in config.input_sizes})
    output_directory = output_directory.resolve()
    output_directory.parent.mkdir(parents=True, exist_ok=True)
    with atomic_path(output_directory) as directory:
        directory.mkdir()
        for number, size in enumerate(sizes, 1):
            progress(f"Exporting {format_size(size)} ({number} of {len(sizes)})")
            export_checkpoint(checkpoint, encoder_directory, Graph(directory, size))
        digests = {
            path.relative_to(directory).as_posix(): compute_digest(path) for path in sorted(directory.rglob("*.*"))
        }
        manifest = Manifest(format_version=FORMAT_VERSION, config=config, sizes=sizes, digests=digests)
        (directory / MANIFEST_FILE).write_text(manifest.model_dump_json(indent=2))
