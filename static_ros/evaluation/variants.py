"""The ablation variants in which each frame is estimated."""

from dataclasses import replace
from typing import NamedTuple

from static_ros.camera import Mount
from static_ros.data.scene import Frame

SENSORS = ("mount", "ranges", "odometry")


class Variant(NamedTuple):
    temporal: bool
    sensors: frozenset[str]


AS_GIVEN, TEMPORAL_OFF, CAMERA_ALONE = "as_given", "temporal_off", "camera"
VARIANTS = {
    AS_GIVEN: Variant(True, frozenset(SENSORS)),
    TEMPORAL_OFF: Variant(False, frozenset(SENSORS)),
    CAMERA_ALONE: Variant(True, frozenset()),
    **{sensor: Variant(True, frozenset([sensor])) for sensor in SENSORS},
}


def deduplicate_variants(present: set[str], temporal: bool) -> dict[str, str]:
    """For each variant, the first that gives the same depth, so that none is estimated twice.

    `present` are the sensors that the input has shown so far, and `temporal` is whether earlier frames are used at all.
    """
    first: dict[Variant, str] = {}
    return {
        name: first.setdefault(Variant(variant.temporal and temporal, variant.sensors & present), name)
        for name, variant in VARIANTS.items()
    }


def list_sensors(frame: Frame) -> set[str]:
    readings = frame.mount and frame.mount.height, frame.points, frame.pose
    return {sensor for sensor, reading in zip(SENSORS, readings, strict=True) if reading is not None}


def select_sensors(frame: Frame, sensors: frozenset[str]) -> Frame:
    """The frame without the other sensors. The roll is always kept, so that the image stays upright."""
    return replace(
        frame,
        mount=frame.mount if "mount" in sensors else frame.mount and Mount(roll=frame.mount.roll),
        points=frame.points if "ranges" in sensors else None,
        pose=frame.pose if "odometry" in sensors else None,
    )
