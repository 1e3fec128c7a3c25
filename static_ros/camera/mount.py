"""The camera's height, pitch and roll relative to the ground plane."""

import math
from dataclasses import dataclass, replace

import numpy as np

from static_ros.errors import InputError

MAX_MOUNT_HEIGHT = 10


@dataclass(frozen=True)
class Mount:
    """A height or a pitch of None is unknown. Pitch and roll are those of the camera's link in a URDF."""

    height: float | None = None
    """Metres from the floor to the lens."""
    pitch: float | None = None
    """Degrees from the horizon to the optical axis, positive looking down."""
    roll: float = 0.0
    """Degrees about the optical axis, positive clockwise as seen from behind the camera.

    At 90 the ground is on the right of the image, and a 90 degree clockwise rotation makes the image upright.
    """

    def __post_init__(self) -> None:
        if self.height is not None and not 0 < self.height <= MAX_MOUNT_HEIGHT:
            raise InputError(f"camera height must be above 0 and at most {MAX_MOUNT_HEIGHT} metres, not {self.height}")
        if self.pitch is not None and not -90 <= self.pitch <= 90:
            raise InputError(f"camera pitch must be between -90 and 90 degrees, not {self.pitch}")
        if not -360 <= self.roll <= 360:
            raise InputError(f"camera roll must be between -360 and 360 degrees, not {self.roll}")

    @classmethod
    def from_down(cls, down: np.ndarray, height: float | None = None) -> "Mount":
        """From the direction of gravity in the optical frame, at any length."""
        x, y, z = map(float, down)
        lateral_norm = math.hypot(x, y)
        # Roll is undefined for a vertical optical axis, where rounding errors would determine it.
        roll = math.atan2(x, y) if lateral_norm > 1e-6 * abs(z) else 0.0
        return cls(height, math.degrees(math.atan2(z, lateral_norm)), math.degrees(roll))

    @classmethod
    def from_transform(cls, optical_to_floor: np.ndarray) -> "Mount":
        """From the 4x4 that takes optical points to a frame on the floor with z up.

        A height outside (0, MAX_MOUNT_HEIGHT], such as the 0 of a URDF that omits it, becomes None.
        """
        height = float(optical_to_floor[2, 3])
        return cls.from_down(-optical_to_floor[2, :3], height if 0 < height <= MAX_MOUNT_HEIGHT else None)

    def overridden(self, height: float | None = None, pitch: float | None = None, roll: float | None = None) -> "Mount":
        """Return a copy in which each argument that is not None replaces its field."""
        overrides = {"height": height, "pitch": pitch, "roll": roll}
        return replace(self, **{name: value for name, value in overrides.items() if value is not None})

    @property
    def has_height_and_pitch(self) -> bool:
        return self.height is not None and self.pitch is not None

    @property
    def down(self) -> np.ndarray:
        """Gravity as a unit vector in the optical frame: a point lies `height - down @ point` above the floor."""
        if self.pitch is None:
            raise ValueError("the gravity direction is undefined because pitch is None")
        pitch, roll = math.radians(self.pitch), math.radians(self.roll)
        return np.array([math.sin(roll) * math.cos(pitch), math.cos(roll) * math.cos(pitch), math.sin(pitch)])
