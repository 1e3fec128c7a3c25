"""The network's conditioning vector: intrinsics, mount, frame interval and carry flag. It needs no torch."""

import math

import numpy as np

from static_ros.camera import Camera, Mount

FX, FY, CX, CY, HEIGHT, PITCH, INTERVAL, CARRY = range(8)
# Of the `motion` input, on the feature grid: flow x and y, the change of log depth, and independent flow x and y.
MOTION_CHANNELS = 5


def controls(camera: Camera, mount: Mount | None = None, interval: float = 0.0, carry: bool = True) -> np.ndarray:
    """`camera` is at the network's size. An `interval` of 0 seconds means that there is no earlier frame."""
    height, pitch = 0.0, 0.0  # The network takes both height and pitch, or neither.
    if mount and mount.height is not None and mount.pitch is not None:
        height, pitch = mount.height, math.radians(mount.pitch)
    return np.array([camera.fx, camera.fy, camera.cx, camera.cy, height, pitch, interval, carry], np.float32)
