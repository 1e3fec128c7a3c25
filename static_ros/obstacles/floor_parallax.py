"""Plane-plus-parallax test of uncertain marks: a rug or a shadow moves with the floor's homography, and a box does not.

The network's uncertainty does not separate the two, and it repeats its error in every frame.
"""

from typing import Any, NamedTuple

import cv2
import numpy as np

from static_ros.obstacles.depth_grid import KERNEL_3X3, DepthGrid

# The images are compared once the camera has moved this fraction of its height since the reference image.
MIN_BASELINE_RATIO = 0.12
# The competing hypothesis is a plane raised by this fraction of the camera's height.
RAISED_PLANE_RATIO = 0.15
# A pixel votes for the hypothesis whose photometric error, in grey levels, is lower by this ratio and margin.
ERROR_RATIO, ERROR_MARGIN = 1.5, 1.0
# Votes are summed in two square windows. A label needs this many per grid pixel of the window's side.
WINDOW_SIDES, MIN_FLOOR_VOTES, MIN_RAISED_VOTES = (9, 41), 1.0, 0.5
MAX_DISSENT_RATIO = 0.3
VOTE_DECAY = 0.7
# Around a larger error of the floor's homography, as where an object was put on a rug, nothing is labelled floor.
MAX_FLOOR_ERROR = 20
HIGH_PASS_SIDE = 9
FLOOR, RAISED = 1.0, -1.0
_BOX_KERNEL = np.full(3, 1 / 3, np.float32)


class FloorParallax(NamedTuple):
    """The reference image and the votes so far, both on the grid of the frame in which they were taken."""

    image: np.ndarray
    """float32 grey levels, high-pass filtered against changes of exposure."""
    votes: np.ndarray
    """Positive for floor, negative against."""
    labels: np.ndarray
    """float32 FLOOR, RAISED or 0 for undecided."""
    motion: np.ndarray
    """4x4, from that frame's optical frame to the current one."""

    @classmethod
    def from_result(cls, result: Any, grid: DepthGrid) -> "FloorParallax":
        grey = cv2.resize(cv2.extractChannel(result.color, 1), grid.camera.size, interpolation=cv2.INTER_AREA)
        image = cv2.subtract(grey, cv2.blur(grey, (HIGH_PASS_SIDE,) * 2), dtype=cv2.CV_32F)
        return cls(image, np.zeros_like(image), np.zeros_like(image), np.eye(4))

    def update(self, result: Any, grid: DepthGrid, motion: np.ndarray) -> tuple["FloorParallax", np.ndarray]:
        """The next state, and this frame's labels."""
        assert grid.measured_plane is not None
        state = self._replace(motion=motion @ self.motion)
        if np.linalg.norm(state.motion[:3, 3]) >= MIN_BASELINE_RATIO * grid.measured_plane.height:
            state = state._compare_images(FloorParallax.from_result(result, grid), grid)
            return state, state.labels
        labels = np.rint(state._warp_by_plane(state.labels, grid))
        if (grid.ambiguous_mask & (labels == FLOOR)).any():
            error = state._compute_error(FloorParallax.from_result(result, grid), grid, 0)
            labels[_detect_changes(error) & (labels == FLOOR)] = 0
        return state, labels

    def _compute_error(self, current: "FloorParallax", grid: DepthGrid, ratio: float) -> np.ndarray:
        """The photometric error of a plane. It is NaN outside the reference image, where comparisons are false."""
        difference = np.abs(self._warp_by_plane(self.image, grid, ratio, np.nan) - current.image)
        return cv2.sepFilter2D(difference, -1, _BOX_KERNEL, _BOX_KERNEL)  # a running sum would spread the NaNs

    def _compare_images(self, current: "FloorParallax", grid: DepthGrid) -> "FloorParallax":
        floor_error, raised_error = (self._compute_error(current, grid, ratio) for ratio in (0, RAISED_PLANE_RATIO))
        # Only marks vote, or the floor around a plain box would outvote its edges.
        is_voter = cv2.dilate(grid.ambiguous_mask.view(np.uint8), KERNEL_3X3) > 0
        votes = VOTE_DECAY * self._warp_by_plane(self.votes, grid)
        votes += is_voter & (raised_error > ERROR_RATIO * floor_error + ERROR_MARGIN)
        votes -= is_voter & (floor_error > ERROR_RATIO * raised_error + ERROR_MARGIN)
        # The large window fills the inside of a plain rug, but must not outvote the face of a box that stands on it.
        small, large = (_label_pixels(votes, side) for side in WINDOW_SIDES)
        labels = np.where(small != 0, small, np.maximum(large, 0) * ~grid.steep_mask)
        labels[_detect_changes(floor_error) & (labels == FLOOR)] = 0
        return current._replace(votes=votes, labels=labels)

    def _warp_by_plane(self, values: np.ndarray, grid: DepthGrid, ratio: float = 0, border: float = 0) -> np.ndarray:
        """`values` in the current frame, if they lay on a plane `ratio` of the camera's height above the floor."""
        camera, plane = grid.camera, grid.measured_plane
        assert plane is not None
        intrinsics = np.array([[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]])
        on_plane = np.eye(3) - np.outer(self.motion[:3, 3], plane.down) / (plane.height * (1 - ratio))
        homography = intrinsics @ self.motion[:3, :3].T @ on_plane @ np.linalg.inv(intrinsics)
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpPerspective(values, homography, camera.size, flags=flags, borderValue=(border,))


def _detect_changes(floor_error: np.ndarray) -> np.ndarray:
    return cv2.dilate((floor_error > MAX_FLOOR_ERROR).view(np.uint8), np.ones((HIGH_PASS_SIDE,) * 2, np.uint8)) > 0


def _label_pixels(votes: np.ndarray, side: int) -> np.ndarray:
    pro, contra = (cv2.boxFilter(np.maximum(each, 0), -1, (side, side), normalize=False) for each in (votes, -votes))
    is_floor = (pro > MIN_FLOOR_VOTES * side) & (contra < MAX_DISSENT_RATIO * pro)
    return np.float32(FLOOR) * is_floor + np.float32(RAISED) * ((contra > MIN_RAISED_VOTES * side) & ~is_floor)
