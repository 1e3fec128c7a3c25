"""The ground plane as a measurement: the mount gives the depth of every pixel that shows the floor."""

import cv2
import numpy as np

from static_ros.camera import Mount
from static_ros.fusion.config import GroundPlaneConfig
from static_ros.fusion.maps import Prediction
from static_ros.fusion.measurements.measurement import GROUND_PLANE, Measurement, Samples
from static_ros.geometry.point_cloud import subsample_indices

GRID_SIZE = (16, 12)
MIN_RAY_DOT_GRAVITY, MIN_NORMAL_COSINE = 0.05, 0.85


def measure_ground_plane(prediction: Prediction, mount: Mount | None, config: GroundPlaneConfig) -> Measurement | None:
    """None without a mount, or without a large horizontal surface near the height that it gives."""
    if mount is None or mount.height is None or mount.pitch is None:
        return None
    rays, gravity_direction = prediction.camera.resized(*GRID_SIZE).rays(), mount.down
    log_depth, ray_dot_gravity = cv2.resize(prediction.log_depth, GRID_SIZE), rays @ gravity_direction
    residuals = np.log(mount.height / np.maximum(ray_dot_gravity, MIN_RAY_DOT_GRAVITY)) - log_depth
    mask = (cv2.resize(prediction.maps.normals, GRID_SIZE) @ gravity_direction < -MIN_NORMAL_COSINE) & (
        cv2.resize(prediction.valid_mask.view(np.uint8), GRID_SIZE) > 0
    )
    low, high = config.residual_limits
    mask &= (ray_dot_gravity > MIN_RAY_DOT_GRAVITY) & (residuals > low) & (residuals < high)
    min_count = config.min_area_fraction * mask.size
    if np.count_nonzero(mask) < min_count:
        return None
    coordinates = np.column_stack([rays[mask][:, :2], log_depth[mask]])
    samples = Samples(coordinates, residuals[mask], config.pitch_sigma_rad / ray_dot_gravity[mask])
    is_close = np.abs(samples.residuals[:, None] - samples.residuals) < config.thickness
    inliers = np.flatnonzero(is_close[is_close.sum(1).argmax()])
    if len(inliers) < min_count:
        return None
    log_scale = float(samples.residuals[inliers].mean())
    samples = samples.select(inliers[subsample_indices(len(inliers), config.sample_count)])
    return Measurement(GROUND_PLANE, log_scale, config.scale_sigma, samples)
