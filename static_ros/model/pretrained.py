"""Finds the encoder's pretrained weights in a directory or the Hugging Face cache, or downloads them."""

import hashlib
import shutil
from http.client import HTTPException
from pathlib import Path
from urllib.error import URLError
from urllib.request import Request, urlopen

from huggingface_hub import constants, try_to_load_from_cache
from tqdm import tqdm

from static_ros.errors import InputError, StaticRosError
from static_ros.files import atomic_path

WEIGHTS_FILE = "model.safetensors"
# A checkpoint stores its encoder's hash, so a new upload to the hub's main branch would break it.
REVISIONS = {
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "facebook/dinov2-base": "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
}


def find_pretrained_weights(hub_id: str, sha256: str | None, directory: Path | str | None = None) -> Path:
    path = Path(directory).expanduser() / WEIGHTS_FILE if directory else _get_cached_weights(hub_id, sha256)
    if not path.is_file():
        raise InputError(f"The encoder directory {directory} has no {WEIGHTS_FILE}; it should be a copy of {hub_id}")
    if not _has_hash(path, sha256):
        raise InputError(f"{path} is not the {hub_id} that these weights were trained on: its SHA-256 differs")
    return path


def _has_hash(path: Path, sha256: str | None) -> bool:
    return not sha256 or hashlib.sha256(path.read_bytes()).hexdigest() == sha256


def _get_cached_weights(hub_id: str, sha256: str | None) -> Path:
    revision = REVISIONS.get(hub_id, "main")
    cached = try_to_load_from_cache(hub_id, WEIGHTS_FILE, constants.HF_HUB_CACHE, revision)
    if isinstance(cached, str):
        return Path(cached)
    url = f"{constants.ENDPOINT}/{hub_id}/resolve/{revision}/{WEIGHTS_FILE}"
    path = Path(constants.HF_HUB_CACHE, f"models--{hub_id.replace('/', '--')}", "snapshots", revision, WEIGHTS_FILE)
    if not path.is_file():
        try:
            _download_file(url, path, sha256)
        except (OSError, HTTPException, StaticRosError) as error:
            raise StaticRosError(
                f"Cannot download the encoder {hub_id}: {error}\n"
                f"To work offline, copy {url} into a directory and name it as the encoder folder, "
                "or run `static-ros export` on a connected machine and use its result as the model."
            ) from error
    return path


def _download_file(url: str, path: Path, sha256: str | None) -> None:
    """One GET request. `hf_hub_download` makes more, sends versions and the user's token, and retries offline."""
    if constants.HF_HUB_OFFLINE:
        raise URLError("HF_HUB_OFFLINE is set")
    with urlopen(
        Request(url, headers={"User-Agent": "static_ros"}), timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT
    ) as reply:
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_path(path) as temporary:
            bar = tqdm.wrapattr(reply, "read", total=reply.length, desc="Downloading the encoder", disable=None)
            with bar as stream, temporary.open("wb") as file:
                shutil.copyfileobj(stream, file)
            if reply.length or not _has_hash(temporary, sha256):  # `length` counts the bytes that are still expected.
                raise StaticRosError("the download is incomplete, or its SHA-256 differs")
