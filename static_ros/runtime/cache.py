"""The cache of exported graphs and compiled models. An entry is built once, and is valid only with its checksum."""

import hashlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from static_ros.errors import StaticRosError
from static_ros.files import write_atomically

CHECKSUM_FILE = "checksum"
READ_CHUNK_BYTES = 2**20
PACKAGE_DIRECTORY = Path(__file__).parents[1]


def get_cache_directory() -> Path:
    return Path(os.environ.get("STATIC_ROS_CACHE") or user_cache_path("static_ros")).expanduser()


def compute_digest(*parts: str | bytes | Path) -> str:
    """A truncated SHA-256 of strings, bytes and file contents."""
    hasher = hashlib.sha256()
    for part in parts:
        part_hasher = hashlib.sha256()
        if isinstance(part, Path):
            with part.open("rb") as file:
                while chunk := file.read(READ_CHUNK_BYTES):
                    part_hasher.update(chunk)
        else:
            part_hasher.update(part.encode(errors="surrogateescape") if isinstance(part, str) else part)
        hasher.update(part_hasher.digest())
    return hasher.hexdigest()[:24]


def compute_code_digest(*patterns: str, exclude: tuple[str, ...] = ()) -> str:
    """A digest of the contents of this package's files that match `patterns` and not `exclude`. Paths do not count."""
    files, excluded_files = (
        {path for each in group for path in PACKAGE_DIRECTORY.glob(each)} for group in (patterns, exclude)
    )
    return compute_digest(*sorted(map(compute_digest, files - excluded_files)))


def get_or_build_entry(name: str, build: Callable[[Path], None]) -> Path:
    """The entry's directory. If it is missing or corrupt, `build` is called with an empty directory first."""
    entry = get_cache_directory() / name
    if _is_complete(entry):
        return entry
    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(entry.with_name(f"{name}.lock")):
            if not _is_complete(entry):  # Another process may have built it while this one waited.
                shutil.rmtree(entry, ignore_errors=True)
                entry.mkdir()
                build(entry)
                write_atomically(entry / CHECKSUM_FILE, _compute_checksum(entry))
    except OSError as error:
        raise StaticRosError(
            f"Cannot write {entry}: {error}. STATIC_ROS_CACHE names another cache directory"
        ) from error
    return entry


def _compute_checksum(directory: Path) -> str:
    return compute_digest(
        *sorted(path for path in directory.rglob("*") if path.is_file() and path.name != CHECKSUM_FILE)
    )


def _is_complete(entry: Path) -> bool:
    try:
        return (entry / CHECKSUM_FILE).read_bytes() == _compute_checksum(entry).encode()
    except OSError:
        return False
