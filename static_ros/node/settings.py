"""The parameters of depth_node and the player: their types, defaults and ranges."""

from typing import Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator, model_validator

from static_ros.camera import HFOV_RANGE, MAX_IMAGE_SIDE, MAX_MOUNT_HEIGHT
from static_ros.estimator import DEFAULT_OUTPUT_SIZE, SIZE_RANGE, TEMPORAL_MODES
from static_ros.io.messages import OutputOptions
from static_ros.model.checkpoint import DEFAULT_MODEL
from static_ros.node.launch_config import OPTIONAL_INPUTS
from static_ros.obstacles import RobotLimits
from static_ros.runtime.selection import BACKENDS, PRECISIONS
from static_ros.sensors.buffer import FLOOR_FRAME, ODOM_FRAME

AUTO = "auto"
"""The parameter value for None, since a ROS parameter must have a value."""
_CHOICES = {"backend": BACKENDS, "precision": PRECISIONS, "temporal": TEMPORAL_MODES}


class SourceSettings(BaseModel):
    """The parameters that the node and the player share."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    camera_file: str = ""
    hfov: float = Field(0.0, ge=0, le=HFOV_RANGE[1])
    trust_calibration: bool = False
    rectify: Literal["auto", "always", "never"] = "auto"
    frame_id: str = ""
    floor_frame: str = FLOOR_FRAME
    odom_frame: str = ODOM_FRAME

    @field_validator("*", mode="before")
    @classmethod
    def _parse_keywords(cls, value: Any, field: ValidationInfo) -> Any:
        name = str(field.field_name)
        declared = cls.model_fields[name]
        if value == AUTO and declared.default is None:
            return None
        # `ros2 launch` refuses an empty value, and YAML reads a bare `off` as false.
        if name in OPTIONAL_INPUTS and (value is False or value in ("none", "off")):
            return ""
        if name == "temporal" and value is False:
            return "off"
        if name in ("scan", "lidar") and isinstance(value, list):
            return ",".join(map(str, value))
        if not isinstance(value, bool) or declared.annotation is bool:
            return value
        raise ValueError("it is not a boolean parameter")

    @model_validator(mode="after")
    def _validate_calibration(self) -> "SourceSettings":
        if self.camera_file and self.hfov:
            raise ValueError("set camera_file or hfov, not both")
        if 0 < self.hfov < HFOV_RANGE[0]:
            raise ValueError(f"hfov is in degrees and at least {HFOV_RANGE[0]}, not {self.hfov}")
        return self


class PlayerSettings(SourceSettings):
    bag: str = Field("", description="The bag to play; empty plays the demo clip.")
    image: str = Field("", description="The bag's image topic; empty finds it.")
    camera_info: str = Field("", description="The bag's CameraInfo topic; empty finds it.")
    scan: str | None = Field(None, description="The bag's LaserScan topic; auto finds it, and empty is off.")
    lidar: str | None = Field(None, description="The bag's lidar topic; auto finds it, and empty is off.")


class NodeSettings(SourceSettings):
    MODEL_PARAMETERS: ClassVar = ("model", "prior_model", "encoder_folder", "backend", "precision", "size", "threads")
    CONFIGURE_PARAMETERS: ClassVar = (*MODEL_PARAMETERS, "image_mask", "autostart", "scan", "lidar")
    """These can be changed only while the node is unconfigured."""

    model: str = DEFAULT_MODEL
    prior_model: str = ""
    image_mask: str = ""
    encoder_folder: str = ""
    backend: str = "auto"
    precision: str = "auto"
    size: float = Field(1.0, ge=SIZE_RANGE[0], le=SIZE_RANGE[1])
    threads: int = Field(0, ge=0, le=256)
    autostart: bool = True
    scan: str | None = None
    lidar: str | None = None

    temporal: str = "carried"
    key_frames: bool = True
    camera_height: float = Field(0.0, ge=0, le=MAX_MOUNT_HEIGHT)
    camera_pitch: float | None = Field(None, ge=-90, le=90)
    camera_roll: float | None = Field(None, ge=-360, le=360)
    output_size: int = Field(DEFAULT_OUTPUT_SIZE, ge=0, le=MAX_IMAGE_SIDE)
    depth_encoding: Literal["32FC1", "16UC1"] = "32FC1"
    cloud_stride: int = Field(OutputOptions.cloud_stride, ge=1, le=16)
    cloud_min_range: float = Field(OutputOptions.cloud_min_range, ge=0, le=1000)
    cloud_max_range: float = Field(OutputOptions.cloud_max_range, ge=0, le=1000)
    robot_height: float = Field(RobotLimits.robot_height, ge=0, le=10)
    obstacle_min_height: float = Field(RobotLimits.min_height, ge=0, le=10)
    obstacle_max_range: float = Field(RobotLimits.max_range, ge=0, le=1000)
    clearing_max_uncertainty: float = Field(RobotLimits.max_uncertainty, ge=0, le=10)

    @field_validator(*_CHOICES)
    @classmethod
    def _validate_choice(cls, value: str, field: ValidationInfo) -> str:
        choices = _CHOICES[str(field.field_name)]
        if value not in choices:
            raise ValueError(f"it must be one of {', '.join(choices)}")
        return value

    @model_validator(mode="after")
    def _validate_ranges(self) -> "NodeSettings":
        if self.cloud_min_range >= self.cloud_max_range:
            raise ValueError("cloud_min_range must be less than cloud_max_range")
        _ = self.limits  # RobotLimits validates its fields
        return self

    @property
    def mount_overrides(self) -> dict[str, float]:
        """The fields of Mount that these parameters override."""
        parts = {"height": self.camera_height or None, "pitch": self.camera_pitch, "roll": self.camera_roll}
        return {name: value for name, value in parts.items() if value is not None}

    @property
    def limits(self) -> RobotLimits:
        return RobotLimits(
            self.robot_height, self.obstacle_min_height, self.obstacle_max_range, self.clearing_max_uncertainty
        )

    @property
    def outputs(self) -> OutputOptions:
        return OutputOptions(self.depth_encoding, self.cloud_stride, self.cloud_min_range, self.cloud_max_range)
