"""The architecture's configuration, which every checkpoint stores. It needs no torch."""

import math
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveInt


class Settings(BaseModel):
    """Immutable, and strict about unknown keys, so that a misspelt one is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid")


class EncoderConfig(Settings):
    kind: Literal["dinov2", "swinv2"]
    # Keyword arguments of the matching `transformers` configuration class.
    architecture: dict[str, Any]
    # Hub id of the pretrained weights; None keeps the whole encoder in the checkpoint.
    pretrained: str | None = None
    sha256: str | None = None
    # DINOv2 only: blocks are counted from 1.
    taps: tuple[int, int, int, int] = (4, 8, 10, 12)
    first_adapted_block: PositiveInt = 4
    adapter_rank: PositiveInt = 32
    neck_widths: tuple[int, int, int] = (160, 128, 40)

    @property
    def has_adapters(self) -> bool:
        """Whether it is frozen, with adapters that record the ranges which INT8 needs."""
        return self.kind == "dinov2"

    @property
    def cell(self) -> int:
        """Pixels per side of a cell of the feature grid."""
        return 7 if self.kind == "dinov2" else 8


class TemporalConfig(Settings):
    attention_width: PositiveInt = 16
    hidden_width: PositiveInt = 24
    ms_window: PositiveInt = 7
    sns_window: PositiveInt = 14
    compensate_motion: bool = True
    # "tracker" takes the estimator's warp as a graph input. Checkpoints of formats 1 and 2 lack this key.
    motion_source: Literal["network", "tracker"] = "network"
    # Bounds on the recurrent state: its time constant while the image moves, and a factor on its innovation gate.
    # The modules learn its weight within them.
    memory_s: float = Field(default=0.12, gt=0)
    surprise_allowance: float = Field(default=1.0, gt=0)
    use_sns: bool = True
    use_ms: bool = True

    @property
    def takes_tracker_motion(self) -> bool:
        return self.compensate_motion and self.motion_source == "tracker"


class ModelConfig(Settings):
    encoder: EncoderConfig
    temporal: TemporalConfig = TemporalConfig()
    input_sizes: tuple[tuple[int, int], ...] = Field(min_length=1)
    query_width: PositiveInt
    sam_widths: tuple[int, int, int]
    sam_head_width: PositiveInt = 32
    sam_window: PositiveInt = 7
    context_width: int = Field(ge=8)
    normal_width: PositiveInt
    head_width: PositiveInt
    min_depth: float = Field(default=0.15, gt=0)
    max_depth: float = Field(default=100.0, gt=0)
    uncertainty: bool = False
    # The log of a factor on depth beyond the near range, fitted on held-out scenes. Formats 1 to 3 lack this key.
    depth_calibration: float = Field(default=0.0, ge=-0.2, le=0.2)

    def input_size(self, width: int, height: int, scale: float = 1.0) -> tuple[int, int]:
        """The network's (width, height) for an image: the nearest aspect ratio, with its sides times `scale`."""
        nearest = min(self.input_sizes, key=lambda size: abs(math.log(size[0] * height / (size[1] * width))))
        step = 4 * self.encoder.cell
        scaled_width, scaled_height = (max(2, round(side * scale / step)) * step for side in nearest)
        return scaled_width, scaled_height
