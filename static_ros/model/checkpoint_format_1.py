"""Detects corruption of a checkpoint of format 1, which has no checksum.

A file that a user fine-tuned from the first release's has the very same header, so one hash of the whole cannot tell
it from a corrupt copy. But training changes a matrix throughout or not at all, whereas corruption changes a part.
"""

import json
import re
import zlib
from pathlib import Path

import numpy as np

# `hash_halves` of each matrix of 256 values or more in the first release's weights.
FIRST_RELEASE_HASHES = Path(__file__).parent / "weights" / "first_release_hashes.json"
# Tensors that start training with random values, and so never hold a run of zeros. They span the whole file.
NEVER_ZERO = re.compile(r".*\.down|(embedder|normal_decoder|stem|temporal\..*\.(refine|reduce|query|key))\..*weight")
ZERO_RUN = bytes(256)


def hash_halves(tensor: np.ndarray) -> list[int]:
    return [zlib.crc32(half.tobytes()) for half in np.array_split(tensor.ravel(), 2)]


def find_damage(tensors: dict[str, np.ndarray]) -> str | None:
    hashes = json.loads(FIRST_RELEASE_HASHES.read_bytes())
    for name, tensor in tensors.items():
        if not np.isfinite(tensor).all():
            return f"{name} holds NaN or infinity"
        if NEVER_ZERO.fullmatch(name) and ZERO_RUN in tensor.tobytes():
            return f"{name} is blank"
        if name in hashes and np.equal(hash_halves(tensor), hashes[name]).sum() == 1:
            return f"only half of {name} has the first release's hash"
    return None
