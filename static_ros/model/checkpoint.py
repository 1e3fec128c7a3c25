"""The checkpoint format: one safetensors file, with its configuration and checksum as metadata. Needs no torch."""

import hashlib
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from static_ros.errors import InputError
from static_ros.files import write_atomically
from static_ros.model.checkpoint_format_1 import find_damage
from static_ros.model.config import ModelConfig

# Format 2 added the checksum, format 3 the configuration key `motion_source`, and format 4 `depth_calibration`.
FORMAT_VERSION = "4"
SHIPPED_MODELS = {name: Path(__file__).parent / "weights" / f"{name}.safetensors" for name in ("small", "base")}
DEFAULT_MODEL = "small"


class Checkpoint(NamedTuple):
    config: ModelConfig
    tensors: dict[str, np.ndarray]


def resolve_model_path(model: Path | str | None) -> Path:
    """The file or directory that a `model` setting means. Only a string names a shipped model: "./base" is a path."""
    model = model or DEFAULT_MODEL
    if isinstance(model, str) and model in SHIPPED_MODELS:
        return SHIPPED_MODELS[model]
    path = Path(os.path.expanduser(model))  # noqa: PTH111 (pathlib's raises on "~name" for an unknown user)
    if not os.path.exists(path):  # noqa: PTH110 (pathlib's raises on an overlong name)
        raise InputError(f"Cannot read the weights {model}: a model is {', '.join(SHIPPED_MODELS)} or an existing path")
    return path


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    config, tensors = checkpoint.config.model_dump_json(), checkpoint.tensors
    metadata = {"static_ros_format": FORMAT_VERSION, "config": config, "sha256": _checksum(config, tensors)}
    write_atomically(path, save(tensors, metadata))


def read_checkpoint(path: Path | str) -> Checkpoint:
    """Refuses a damaged file: its depth would look plausible, and be wrong."""
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            version, config = metadata.get("static_ros_format"), metadata.get("config", "")
            _check_version(path, version)
            tensors = {name: file.get_tensor(name) for name in file.offset_keys()}
    except (OSError, SafetensorError, TypeError) as error:  # TypeError: a number type that NumPy lacks.
        raise InputError(f"Cannot read the weights {path}: {error}") from error
    if version == "1":
        damage = find_damage(tensors)
    else:
        damage = None if metadata.get("sha256") == _checksum(config, tensors) else "its checksum differs"
    if damage:
        raise InputError(f"{path} is damaged, as {damage}: copy it again")
    try:
        return Checkpoint(ModelConfig.model_validate_json(config), tensors)
    except ValidationError as error:
        raise InputError(f"{path} holds an invalid configuration: {error}") from error


def _check_version(path: Path | str, version: str | None) -> None:
    if version is None:
        raise InputError(f"{path} is not a static_ros checkpoint: it has no format version")
    if version not in ("1", "2", "3", FORMAT_VERSION):
        raise InputError(
            f"{path} has format {version}, and this release reads 1 to {FORMAT_VERSION}: upgrade static_ros"
        )


def _checksum(config: str, tensors: dict[str, np.ndarray]) -> str:
    total = hashlib.sha256(config.encode())
    for name, tensor in sorted(tensors.items()):
        total.update(f"{name} {tensor.dtype} {tensor.shape}".encode())
        total.update(tensor.tobytes())
    return total.hexdigest()
