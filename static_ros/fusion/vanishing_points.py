"""The likelihood of the camera's pitch from line segments, which depend on neither the network nor the mount."""

import math

import cv2
import numpy as np

from static_ros.camera import Camera

MIN_LENGTH_PX, MAX_SEGMENT_COUNT = 14, 40
# A border that was drawn around the image is no part of the scene.
BORDER_FRACTION = 0.02
# Noise of a segment's endpoints, and the tilt of real objects.
ENDPOINT_SIGMA_PX, TILT_SIGMA_RAD = 0.3, math.radians(0.4)
# The likelihood of a segment that points elsewhere, over that of an exact fit.
OUTLIER_ODDS = 0.2
# Segments of one object share its tilt, so each counts as this much of an independent measurement.
SEGMENT_WEIGHT = 0.65
# The roll that may remain in a roll-compensated image.
ROLLS_RAD, ROLL_SIGMA_RAD = np.radians(np.arange(-3, 3.1, 0.75)), math.radians(1.5)
# Of the intersections of oblique segments: how many are kept, and their largest offset in focal lengths.
CANDIDATE_COUNT, MAX_CANDIDATE_OFFSET = 40, 1.2
# Any two segments intersect, and a third often passes by.
CHANCE_INLIER_COUNT = 3
# A vanishing point lies on the horizon unless its lines are not horizontal, as on a ramp.
HORIZON_SIGMA_RAD, NON_HORIZONTAL_ODDS = math.radians(0.5), 0.03


def compute_pitch_log_likelihood(rgb: np.ndarray, camera: Camera, pitches_deg: np.ndarray) -> np.ndarray:
    detector = cv2.createLineSegmentDetector(cv2.LSD_REFINE_NONE, scale=0.8)
    segments = detector.detect(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY))[0]
    endpoints = np.empty((0, 2, 2)) if segments is None else segments.reshape(-1, 2, 2)
    endpoints = endpoints[(np.abs(endpoints.mean(1) / camera.size - 0.5) < 0.5 - BORDER_FRACTION).all(1)]
    widths, heights = np.abs(endpoints[:, 1] - endpoints[:, 0]).T
    vertical, oblique = (
        _compute_line_planes(endpoints[mask], camera) for mask in (heights > widths, heights < 3 * widths)
    )
    # Both scores are smooth over half a degree.
    pitches = np.radians(pitches_deg[::2])
    scores = _score_vertical_segments(vertical, pitches) + _score_vanishing_points(oblique, pitches)
    return np.interp(pitches_deg, pitches_deg[::2], scores)


def _compute_line_planes(endpoints: np.ndarray, camera: Camera) -> np.ndarray:
    """The normals of the planes through the camera and the longest segments, each divided by its noise."""
    lengths = np.linalg.norm(endpoints[:, 1] - endpoints[:, 0], axis=1)
    longest = np.argsort(-lengths)[: min(MAX_SEGMENT_COUNT, np.count_nonzero(lengths > MIN_LENGTH_PX))]
    rays = np.ones((len(longest), 2, 3))
    rays[..., :2] = (endpoints[longest] - (camera.cx, camera.cy)) / (camera.fx, camera.fy)
    normals = np.cross(rays[:, 0], rays[:, 1])
    sigmas = np.hypot(ENDPOINT_SIGMA_PX / lengths[longest], TILT_SIGMA_RAD)
    return normals / (np.linalg.norm(normals, axis=1) * sigmas)[:, None]


def _score_directions(directions: np.ndarray, planes: np.ndarray) -> np.ndarray:
    """The log likelihood that the segments run along each unit direction, which then lies in their planes."""
    squared_errors = np.square(directions.astype(np.float32) @ planes.T.astype(np.float32)).clip(max=50)
    return SEGMENT_WEIGHT * np.log(np.exp(-0.5 * squared_errors) + OUTLIER_ODDS).sum(-1)


def _score_vertical_segments(planes: np.ndarray, pitches: np.ndarray) -> np.ndarray:
    pitch, roll = np.meshgrid(pitches, ROLLS_RAD, indexing="ij")
    gravity = np.stack([np.sin(roll) * np.cos(pitch), np.cos(roll) * np.cos(pitch), np.sin(pitch)], axis=-1)
    scores = _score_directions(gravity.reshape(-1, 3), planes).reshape(pitch.shape)
    return np.logaddexp.reduce(scores - 0.5 * (ROLLS_RAD / ROLL_SIGMA_RAD) ** 2, axis=1)


def _score_vanishing_points(planes: np.ndarray, pitches: np.ndarray) -> np.ndarray:
    """Parallel horizontal lines, such as those of a corridor or a road, intersect on the horizon."""
    first, second = np.triu_indices(len(planes), 1)
    points = np.cross(planes[first], planes[second])
    points = points[np.abs(points[:, :2]).max(1) < MAX_CANDIDATE_OFFSET * np.abs(points[:, 2])]
    if not len(points):
        return np.zeros(len(pitches))
    scores = _score_directions(points / np.linalg.norm(points, axis=1, keepdims=True), planes)
    best = np.argsort(-scores)[:CANDIDATE_COUNT]
    x, y = (points[best, :2] / points[best, 2:]).T
    squared_errors = np.square((pitches[:, None] + np.arctan(y)) / np.hypot(HORIZON_SIGMA_RAD, ROLL_SIGMA_RAD * x))
    chance = len(planes) * math.log(OUTLIER_ODDS) + CHANCE_INLIER_COUNT * math.log1p(1 / OUTLIER_ODDS)
    odds = NON_HORIZONTAL_ODDS + math.exp(SEGMENT_WEIGHT * chance - scores.max())
    return np.log(np.exp((scores[best] - scores.max() - 0.5 * squared_errors).max(1)) + odds)
