"""A training recipe: the YAML file that `static-ros train` reads."""

from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    field_validator,
)

from static_ros.errors import InputError
from static_ros.model.config import ModelConfig, Settings
from static_ros.model.presets import PRESETS

INITIAL_WEIGHTS = "initial"
SHIPPED_RECIPES = Path(__file__).parent / "recipes"
Probability = Annotated[float, Field(ge=0, le=1)]
FieldOfView = Annotated[float, Field(gt=0, lt=180)]
FailureMode = Literal[
    "low_camera", "plain_wall", "overhang", "table_edge", "close_person", "floor_regions", "floor_lines",
    "low_obstacles", "poster", "screen", "reflection", "shadow", "sun_patch", "flicker_bands",
]  # fmt: skip


class Augmentation(Settings):
    zoom: float = Field(default=1.3, ge=1)
    roll: NonNegativeFloat = 3.0
    flip: Probability = 0.5
    sensor: NonNegativeFloat = 1.0
    border: float = Field(default=0.0, ge=0, le=0.25)
    keep_border: Probability = 0.0
    other_lens: Probability = 0.0
    other_mount: Probability = 0.0
    close_up: Probability = 0.0
    obstacles: Probability = 0.0
    give_mount: Probability = 0.3
    invent_mount: Probability = 0.0
    rescale_with_mount: Probability = 0.6


class Teacher(Settings):
    model: str | None = None
    """A shipped model, a checkpoint, or a `transformers` hub id or directory. None is the starting weights."""
    weight: PositiveFloat = 1.0
    indoor_hfov: FieldOfView | None = None
    """For a model that was trained only indoors: the field of view of its training camera, in degrees."""
    scale_weight: Probability = 0.0
    """How far such a model moves the first teacher's scale, in rooms."""


class Source(Settings):
    path: str | tuple[str, ...] = "."
    name: str | None = None
    split: str | None = None
    share: NonNegativeFloat = 1.0
    held_out: Probability = 0.04
    outdoor: bool = False
    still: bool = False
    camera_heights: tuple[PositiveFloat, PositiveFloat] = (0.95, 2.2)
    densifier: str | None = None
    teachers: tuple[Teacher, ...] = ()
    """If given, `path` is a directory of images, a video or a bag, and these models label it."""
    hfov: FieldOfView | None = None
    augmentation: Augmentation = Augmentation()


class LossWeights(Settings):
    """The defaults are the paper's equation 6."""

    silog: NonNegativeFloat = 1.0
    silog_lambda: Probability = 0.85
    normals: NonNegativeFloat = 10.0
    mask: NonNegativeFloat = 10.0
    sky: NonNegativeFloat = 1.0
    uncertainty: NonNegativeFloat = 0.3
    absolute: NonNegativeFloat = 0.0
    near_too_far_cost: PositiveFloat = 1.5
    edges: NonNegativeFloat = 0.0
    cells: NonNegativeFloat = 0.0
    near_anchor: NonNegativeFloat = 0.0
    twins: NonNegativeFloat = 0.0
    true_mask: NonNegativeFloat = 0.0
    ghosts: NonNegativeFloat = 0.0
    steadiness: NonNegativeFloat = 0.0


class Stage(Settings):
    name: str = Field(pattern=r"^[\w-]+$")
    task: Literal["frames", "decoder", "pairs", "clips"] = "frames"
    steps: PositiveInt
    batch_size: PositiveInt = 4
    batches_per_step: PositiveInt = 2
    optimiser: Literal["adamw", "muon"] = "adamw"
    learning_rate: PositiveFloat
    final_learning_rate: NonNegativeFloat = 0.0
    encoder_rate: NonNegativeFloat = 1.0
    warmup_steps: NonNegativeInt = 0
    weight_decay: NonNegativeFloat = 0.01
    averaging: float = Field(default=0.0, ge=0, lt=1)
    averaged_with: str | None = None
    calibrate_depth: bool = False
    sizes: tuple[PositiveFloat, ...] = Field(default=(1.0,), min_length=1)
    other_shapes: Probability = 0.0
    aspect_ratios: tuple[PositiveFloat, ...] = ()
    """Width over height of the `other_shapes`. Empty means all of the model's input sizes."""
    rendered_share: Probability = 0.0
    rendered_places: PositiveInt = 100
    arms_length_share: Probability = 0.0
    plain_share: Probability = 0.0
    failure_modes: dict[FailureMode, Probability] = Field(default_factory=dict)
    dropout: float = Field(default=0.0, ge=0, lt=1)
    compile: bool = False
    cached_batches: PositiveInt = 500
    clips: PositiveInt = 64
    clip_length: int = Field(default=8, ge=2)
    losses: LossWeights = LossWeights()
    max_near_regression: Probability = 0.1
    validate_every: PositiveInt = 500
    save_every: PositiveInt = 100


class Recipe(Settings):
    model: ModelConfig | None = None
    """None continues from trained weights."""
    seed: NonNegativeInt = 0
    mixed_precision: Literal["auto", "no", "bf16"] = "auto"
    loader_workers: NonNegativeInt = 0
    cached_photos: NonNegativeInt = 1500
    meshes: Path | None = None
    sources: tuple[Source, ...] = Field(min_length=1)
    stages: tuple[Stage, ...] = Field(min_length=1)

    @field_validator("model", mode="before")
    @classmethod
    def _expand_preset(cls, model: Any) -> Any:
        if isinstance(model, str) and model not in PRESETS:
            raise ValueError(f"the presets are {', '.join(PRESETS)}")
        return PRESETS[model] if isinstance(model, str) else model

    @field_validator("stages")
    @classmethod
    def _check_names(cls, stages: tuple[Stage, ...]) -> tuple[Stage, ...]:
        if len({stage.name for stage in stages}) < len(stages):
            raise ValueError("each stage needs a name of its own")
        for index, stage in enumerate(stages):
            if stage.averaged_with not in (None, INITIAL_WEIGHTS, *(earlier.name for earlier in stages[:index])):
                raise ValueError(f"averaged_with must name a stage before {stage.name}, or {INITIAL_WEIGHTS}")
        return stages


def list_shipped_recipes() -> dict[str, Path]:
    return {path.stem: path for path in sorted(SHIPPED_RECIPES.glob("*.yaml"))}


def _resolve_extends(keys: Any) -> Any:
    """`extends` names a shipped recipe, which supplies missing keys. `additional_sources` are appended to its own."""
    if not isinstance(keys, dict) or "extends" not in keys:
        return keys
    parent = list_shipped_recipes().get(str(keys.pop("extends")))
    if parent is None:
        raise InputError(f"A recipe can extend only {', '.join(list_shipped_recipes())}")
    merged = _resolve_extends(yaml.safe_load(parent.read_bytes())) | keys
    additional_sources = merged.pop("additional_sources", [])
    if not isinstance(additional_sources, list) or not isinstance(merged["sources"], list):
        raise InputError("sources and additional_sources must be lists")
    return merged | {"sources": merged["sources"] + additional_sources}


def read_recipe(name: str) -> Recipe:
    """`name` is a file, or the name of a shipped recipe."""
    shipped = list_shipped_recipes()
    path = Path(name) if Path(name).is_file() else shipped.get(name)
    if path is None:
        raise InputError(f"{name} is neither a file nor a shipped recipe ({', '.join(shipped)})")
    try:
        return Recipe.model_validate(_resolve_extends(yaml.safe_load(path.read_bytes())))
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {error}") from error
    except ValidationError as error:
        errors = [f"{'.'.join(map(str, fault['loc'])) or 'recipe'}: {fault['msg']}" for fault in error.errors()]
        raise InputError("\n  ".join([f"{path} is not a valid recipe:", *errors])) from error
