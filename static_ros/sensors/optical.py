"""Detects an image frame_id that is a body frame (x forward), as simulators and webcam drivers often publish."""

import numpy as np

OPTICAL_TO_BODY = np.array([[0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1]], float)
"""From x right, y down, z forward to x forward, y left, z up (REP 103)."""
OPTICAL_TO_BODY.flags.writeable = False
_MAX_HORIZONTAL_SINE = 0.33  # the sine of about 20 degrees
_MIN_FORWARD_COSINE = 0.7  # the cosine of about 45 degrees


def is_body_frame(frame: str, to_robot: np.ndarray) -> bool:
    """Whether the camera looks along this frame's x axis. `to_robot` takes it to a frame with x forward and z up.

    An optical frame has a horizontal y axis only on a camera that lies on its side or looks straight up or down. Then
    its z axis is horizontal too, or its x axis points across the robot.
    """
    if "optical" in frame.lower():
        return False
    y_up, z_up = to_robot[2, 1:3]
    is_upside_down = z_up < -_MAX_HORIZONTAL_SINE and to_robot[0, 0] > _MIN_FORWARD_COSINE
    return bool(abs(y_up) < _MAX_HORIZONTAL_SINE and (z_up > _MAX_HORIZONTAL_SINE or is_upside_down))
