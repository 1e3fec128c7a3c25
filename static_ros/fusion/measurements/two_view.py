"""Two-view bundle adjustment with the predicted depth as a prior on each feature.

Triangulating features one by one divides by their small, noisy parallax. Here one robust Gauss-Newton fit estimates the
pose and three trends of the depth's error, while each feature may deviate along its epipolar line by as much as its
depth is uncertain.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

from static_ros.fusion.config import MotionStereoConfig
from static_ros.tracking.pose import MIN_DEPTH_RATIO

ROTATION, TRANSLATION, TRENDS = slice(0, 3), slice(3, 6), slice(6, 9)
# The scale of the Geman-McClure kernel in each iteration, in standard deviations.
ROBUST_KERNEL_SCALES = (12.0, 4.0, 2.5)
MAX_EPIPOLAR_SIGMAS, MIN_INLIER_FRACTION = 2.0, 0.5


class PosePrior(NamedTuple):
    transform: np.ndarray
    """From the current optical frame to the reference's. The length of its translation is only a starting value."""
    rotation_sigma_rad: float
    direction_sigma_rad: float


class TwoViewEstimate(NamedTuple):
    baseline: float
    """In the units of the predicted depth."""
    log_baseline_sigma: float
    residuals: np.ndarray
    """Triangulated minus predicted log depth; NaN for outliers."""
    sigmas: np.ndarray
    slopes: np.ndarray
    """Of the residuals along each coordinate."""


def adjust_two_views(
    coordinates: np.ndarray,
    centre: np.ndarray,
    reference_rays: np.ndarray,
    prior: PosePrior,
    ray_sigma: float,
    config: MotionStereoConfig,
) -> TwoViewEstimate | None:
    """`coordinates` are Nx3 x and y over z and log depth, and the baseline holds for depth at their `centre`."""
    count, trends = len(coordinates), (coordinates - centre).T
    rays, predicted = np.vstack([coordinates[:, :2].T, np.ones(count)]), np.exp(-coordinates[:, 2])
    rotation, translation = prior.transform[:3, :3], prior.transform[:3, 3]
    length = float(np.linalg.norm(translation))
    along = np.outer(translation, translation) / length**2
    information = np.diag([prior.rotation_sigma_rad**-2] * 3 + [0.0] * 3 + [config.trend_sigma**-2] * 3)
    information[TRANSLATION, TRANSLATION] = ((np.eye(3) - along) / prior.direction_sigma_rad**2 + along) / length**2
    update, jacobian = np.zeros(9), np.zeros((9, 2, count))
    for kernel_scale in ROBUST_KERNEL_SCALES:
        trend = update[TRENDS] @ trends
        inverse_depth, t = predicted * np.exp(-trend), translation + update[TRANSLATION]
        x, y, z = rotated = cv2.Rodrigues(update[ROTATION])[0] @ rotation @ rays
        moved = rotated + t[:, None] * inverse_depth
        inverse_z = 1 / np.maximum(moved[2], MIN_DEPTH_RATIO)
        u, v = projected = moved[:2] * inverse_z
        gain = inverse_depth * inverse_z
        parallax = (t[:2, None] - projected * t[2]) * gain
        jacobian[ROTATION] = np.array([(-u * y, -z - v * y), (z + u * x, v * x), (-y, x)]) * inverse_z
        jacobian[3, 0] = jacobian[4, 1] = gain
        jacobian[5], jacobian[TRENDS] = -projected * gain, -parallax * trends[:, None]

        # Whitening: along and across each epipolar line.
        lengths = np.hypot(*parallax) + 1e-9
        direction, along_sigmas = parallax / lengths, np.hypot(ray_sigma, lengths * config.shape_sigma)
        whitening = np.array([direction / along_sigmas, (direction[1] / ray_sigma, direction[0] / -ray_sigma)])
        errors = (whitening * (projected - reference_rays.T)).sum(1)
        whitened = jacobian[:, :1] * whitening[:, 0] + jacobian[:, 1:] * whitening[:, 1]
        weighted = (whitened / np.square(1 + np.square(errors).sum(0) / kernel_scale**2)).reshape(9, -1)
        covariance = np.linalg.inv(weighted @ whitened.reshape(9, -1).T + information)
        step = -covariance @ (weighted @ errors.ravel() + information @ update)
        update += step
    errors += (step @ whitened.reshape(9, -1)).reshape(2, -1)

    is_inlier = np.abs(errors[1]) < MAX_EPIPOLAR_SIGMAS
    if np.count_nonzero(is_inlier & (np.abs(errors[0]) < MAX_EPIPOLAR_SIGMAS)) < MIN_INLIER_FRACTION * count:
        return None
    t = translation + update[TRANSLATION]
    baseline = float(np.linalg.norm(t))
    sigma = math.sqrt(t @ covariance[TRANSLATION, TRANSLATION] @ t) / baseline**2
    residuals = update[TRENDS] @ trends - np.log(np.maximum(1 - errors[0] * along_sigmas / lengths, 1e-3))
    return TwoViewEstimate(baseline, sigma, np.where(is_inlier, residuals, np.nan), ray_sigma / lengths, update[TRENDS])
