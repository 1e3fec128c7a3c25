"""Which part of a data set to read."""

import gzip
from dataclasses import dataclass
from pathlib import Path

from static_ros.errors import InputError

KITTI_DEPTHS = ("auto", "annotated", "lidar")
SINTEL_PASSES = ("clean", "final")


@dataclass(frozen=True)
class DatasetOptions:
    split: Path | None = None
    """A list of frames for KITTI and NYUv2, or of sequence names for the others. None takes all that is on disk."""
    kitti_depth: str = "auto"
    """One of KITTI_DEPTHS: "auto" takes the annotated maps if they are found, else the lidar scans."""
    kitti_annotated: Path | None = None
    """The directory of the annotated maps, if it is not `data_depth_annotated` in or beside the raw data."""
    lead_in: int = 0
    """How many frames to add, without a reference, before each frame of a KITTI split."""
    sintel_pass: str = "clean"

    def __post_init__(self) -> None:
        for name, choices in (("kitti_depth", KITTI_DEPTHS), ("sintel_pass", SINTEL_PASSES)):
            if getattr(self, name) not in choices:
                raise InputError(f"{name} must be one of {', '.join(choices)}, not {getattr(self, name)!r}")

    def select(self, sequences: list[Path]) -> list[Path]:
        """Return the sequence directories that the split names."""
        if self.split is None or not sequences:
            return sequences
        by_name = {sequence.resolve().name: sequence for sequence in sequences}
        names = [row[0] for row in read_rows(self.split)]
        if unknown := [name for name in names if name not in by_name]:
            raise InputError(f"{self.split} names {unknown[0]}, which is not a sequence in {sequences[0].parent}.")
        return [by_name[name] for name in names]


def read_rows(path: Path) -> list[list[str]]:
    """Return the tokens of each line of a plain or gzipped text file, without blank lines and comments."""
    try:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as lines:
            rows = [tokens for line in lines if (tokens := line.split()) and not tokens[0].startswith("#")]
    except (OSError, EOFError, UnicodeError) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error
    if not rows:
        raise InputError(f"{path} is empty.")
    return rows
