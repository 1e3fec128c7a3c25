"""Draws a costmap snapshot from above as uint8 RGB, with the camera at the bottom and its heading up."""

import math

import cv2
import numpy as np

from static_ros.camera import Size
from static_ros.evaluation.costmap import RESOLUTION_M
from static_ros.evaluation.costmap_replay import CostmapSnapshot

Color = tuple[int, int, int]

BACKGROUND, FLOOR, RINGS = (246, 247, 249), (221, 227, 234), (170, 178, 188)
LIDAR, CAMERA, FALSE, MISSED = (28, 36, 48), (240, 140, 20), (11, 98, 196), (200, 24, 43)
RANGE_AHEAD_M, RANGE_BEHIND_M = 3.0, 0.5
DEFAULT_SIZE = 400, 300


def draw_lidar_cells(snapshot: CostmapSnapshot, size: Size = DEFAULT_SIZE) -> np.ndarray:
    return _draw_cells(snapshot, [(snapshot.lidar, LIDAR)], size)


def draw_all_cells(snapshot: CostmapSnapshot, size: Size = DEFAULT_SIZE) -> np.ndarray:
    return _draw_cells(snapshot, [(snapshot.depth, CAMERA), (snapshot.lidar, LIDAR)], size)


def draw_cell_errors(snapshot: CostmapSnapshot, size: Size = DEFAULT_SIZE) -> np.ndarray:
    scores = snapshot.scores
    assert scores is not None
    grids = [(scores.floor, FLOOR), (scores.obstacles, RINGS), (scores.false, FALSE), (scores.missed, MISSED)]
    return _draw_cells(snapshot, grids, size)


def _draw_cells(snapshot: CostmapSnapshot, grids: list[tuple[np.ndarray, Color]], size: Size) -> np.ndarray:
    """Later `grids` cover earlier ones. The rings are a metre apart."""
    cells = np.full((*snapshot.lidar.shape, 3), BACKGROUND, np.uint8)
    for grid, color in grids:
        cells[grid] = color
    pixels_per_m = size[1] / (RANGE_AHEAD_M + RANGE_BEHIND_M)
    origin = np.array([size[0] // 2, round(RANGE_AHEAD_M * pixels_per_m)])
    sin, cos = math.sin(snapshot.yaw), math.cos(snapshot.yaw)
    # From a pixel's column and row to the grid's, which are the map's y and x.
    linear = np.array([[-cos, -sin], [sin, -cos]]) / (pixels_per_m * RESOLUTION_M)
    matrix = np.c_[linear, snapshot.position[::-1] - 0.5 - linear @ origin]
    image = cv2.warpAffine(cells, matrix, size, flags=cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP, borderValue=BACKGROUND)
    for radius_m in (1, 2, 3):
        cv2.circle(image, origin.tolist(), round(radius_m * pixels_per_m), RINGS, 1, cv2.LINE_AA)
    marker = origin + np.rint(pixels_per_m * np.array([(0, -0.12), (-0.09, 0.12), (0.09, 0.12)])).astype(int)
    return cv2.fillConvexPoly(image, marker, FALSE, cv2.LINE_AA)
