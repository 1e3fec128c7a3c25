"""A camera's calibration and mount."""

from static_ros.camera.geometry import MAX_IMAGE_SIDE, Camera, check_image_size, resize_image
from static_ros.camera.info import CALIBRATION_HINT, HFOV_RANGE, Size, UncalibratedError
from static_ros.camera.lens import Lens
from static_ros.camera.mount import MAX_MOUNT_HEIGHT, Mount
from static_ros.camera.resolver import RECTIFY_MODES, CalibrationResolver, CameraOptions, is_rectified_topic

__all__ = [
    "CALIBRATION_HINT",
    "HFOV_RANGE",
    "MAX_IMAGE_SIDE",
    "MAX_MOUNT_HEIGHT",
    "RECTIFY_MODES",
    "CalibrationResolver",
    "Camera",
    "CameraOptions",
    "Lens",
    "Mount",
    "Size",
    "UncalibratedError",
    "check_image_size",
    "is_rectified_topic",
    "resize_image",
]
