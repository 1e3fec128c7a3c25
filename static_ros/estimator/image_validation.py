"""Detects images that show nothing to measure. The network would still answer them with confident metres.

Intensities are in grey levels of 255.
"""

import math
from collections.abc import Iterator

import cv2
import numpy as np

from static_ros.geometry.se3 import invert_transform, to_rotation_vector

NOISE_ONLY = "the image is only noise: check its encoding and the camera's link"
BLACK = "the image is black: the lens is capped or covered, or there is no light"
WHITE = "the image is white: the camera is overexposed or dazzled"
FEATURELESS = "the image is featureless: a plain surface fills the view, or the lens is covered"
COVERED = "a large part of the image is covered, as by a finger on the lens"
FROZEN = "the camera is frozen: it repeats one image while odometry reports motion"

# Odometry's translation and rotation after which an identical image cannot be live.
FROZEN_DISTANCE_M, FROZEN_ANGLE_RAD = 0.1, 0.1
# The image is sampled at the first size, and each halving from there halves its noise.
SAMPLE_SIZE, SMALL_SIZE, THUMBNAIL_SIZE, COARSE_SIZE = (256, 192), (128, 96), (64, 48), (32, 24)
DARK_LEVEL, LIT_LEVEL, BRIGHT_LEVEL, SATURATED_LEVEL = 25, 90, 235, 250
# In an image, adjacent pixels differ by little, or at least by less than distant ones do.
MAX_ADJACENT_DIFFERENCE, MAX_ADJACENT_RATIO = 22.0, 0.85
# Texture with less contrast is within an image's quantisation and compression.
MIN_TEXTURE_CONTRAST = 0.55
# Noise alone leaves a contrast of half the thumbnail's noise level. A level above any sensor's is a fine texture.
CONTRAST_PER_NOISE_LEVEL, MAX_NOISE_LEVEL = 0.7, 3.5
# Illumination and vignetting are modelled as a polynomial of this degree along each axis.
SHADING_DEGREE = 5
# A smooth region of this fraction of the view is a lens occlusion if its boundary is out of focus.
MIN_OCCLUSION_FRACTION = 0.25
# A boundary is out of focus if this fraction of the region's margin has this multiple of its interior's contrast,
BLURRED_MARGIN_FRACTION, MARGIN_CONTRAST_RATIO = 0.7, 1.8
# or if along this fraction of it the edge is this many pixels of SMALL_SIZE wide.
WIDE_EDGE_FRACTION, WIDE_EDGE_PX = 0.3, 2.2
# A wall meets the floor in a sharp line of at least this length and contrast.
MIN_LINE_PX, MIN_LINE_CONTRAST = 36, 12


class FrozenCameraDetector:
    def __init__(self) -> None:
        self._samples = np.zeros(0, np.uint8)
        self._pose: np.ndarray | None = None
        self._is_frozen = False

    def detect_frozen_image(self, rgb: np.ndarray, pose: np.ndarray | None) -> str | None:
        """Identical images at a constant pose are valid: a simulator has no noise."""
        samples = rgb[::5, ::5, 1]
        if not np.array_equal(samples, self._samples) or self._pose is None:
            self._samples, self._pose, self._is_frozen = samples, pose, False
        elif pose is not None:
            motion = invert_transform(self._pose) @ pose
            self._is_frozen |= math.hypot(*motion[:3, 3]) > FROZEN_DISTANCE_M
            self._is_frozen |= math.hypot(*to_rotation_vector(motion)) > FROZEN_ANGLE_RAD
        return FROZEN if self._is_frozen else None


def detect_invalid_image(rgb: np.ndarray) -> str | None:
    """Why a uint8 HxWx3 image cannot give depth, or None. Pass it at full size, since resizing removes noise."""
    if _is_noise(rgb):
        return NOISE_ONLY
    small = cv2.resize(cv2.resize(rgb, SAMPLE_SIZE, interpolation=cv2.INTER_NEAREST), SMALL_SIZE)
    thumbnail = cv2.resize(small.astype(np.float32), THUMBNAIL_SIZE)
    grey = cv2.cvtColor(thumbnail, cv2.COLOR_RGB2GRAY)
    coarse = cv2.resize(grey, COARSE_SIZE)
    noise = np.abs(grey[::2, ::2] - grey[1::2, ::2] - grey[::2, 1::2] + grey[1::2, 1::2]) * math.sqrt(math.pi / 8)
    texture = coarse - _SHADING_Y @ coarse @ _SHADING_X
    if texture.std() < _compute_min_contrast(noise):
        level = coarse.mean()
        return BLACK if level < DARK_LEVEL else WHITE if level > BRIGHT_LEVEL else FEATURELESS

    is_lit = bool(coarse.max() > LIT_LEVEL or small.max() > BRIGHT_LEVEL)
    for mask, sharp_fraction, reason in _list_occlusion_colors(cv2.resize(thumbnail, COARSE_SIZE), coarse, is_lit):
        if np.count_nonzero(mask) < MIN_OCCLUSION_FRACTION * mask.size:
            continue
        region = cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_OPEN, _make_kernel(7))
        fraction = np.count_nonzero(region) / region.size
        if fraction < MIN_OCCLUSION_FRACTION or not _is_smooth(region, coarse, noise):
            continue
        # Whatever touches the lens is out of focus, so it has no sharp, straight boundary. Only tape is also black.
        if coarse[region > 0].mean() > DARK_LEVEL and _has_straight_boundary(region, small):
            continue
        is_blurred = reason == COVERED and (_has_blurred_margin(region, thumbnail) or _has_wide_edge(region, small))
        if is_blurred or fraction >= sharp_fraction:
            return reason
    return None


def _is_noise(rgb: np.ndarray) -> bool:
    height, width = rgb.shape[:2]
    if min(height, width) < 2:
        return False
    # Odd strides, so that the samples cannot align with the words of other data.
    row_stride, column_stride = height // 24 | 1, width // 24 | 1
    samples, right, below = (
        rgb[y : height - 1 + y : row_stride, x : width - 1 + x : column_stride].astype(np.int16)
        for y, x in ((0, 0), (0, 1), (1, 0))
    )
    adjacent = max(np.abs(samples - right).mean(), np.abs(samples - below).mean())
    if adjacent <= MAX_ADJACENT_DIFFERENCE:
        return False
    return bool(adjacent > MAX_ADJACENT_RATIO * np.abs(samples - samples[::-1, ::-1]).mean())


def _make_shading_projection(length: int) -> np.ndarray:
    basis = np.linalg.qr(np.vander(np.linspace(-1, 1, length), SHADING_DEGREE + 1))[0]
    return (basis @ basis.T).astype(np.float32)


_SHADING_X, _SHADING_Y = map(_make_shading_projection, COARSE_SIZE)


def _compute_min_contrast(noise: np.ndarray) -> float:
    return math.hypot(MIN_TEXTURE_CONTRAST, CONTRAST_PER_NOISE_LEVEL * min(float(noise.mean()), MAX_NOISE_LEVEL))


def _list_occlusion_colors(rgb: np.ndarray, grey: np.ndarray, is_lit: bool) -> Iterator[tuple[np.ndarray, float, str]]:
    """A mask for each colour, the fraction of the view at which it counts even with a sharp boundary, and a reason."""
    red, green, blue = cv2.split(rgb)
    yield grey > SATURATED_LEVEL, 0.85, WHITE
    if is_lit:  # Otherwise the room is only dim.
        yield grey < DARK_LEVEL, 0.65, COVERED
        yield grey < 2 * DARK_LEVEL, math.inf, COVERED  # This includes the margin of a blurred boundary.
    yield (red > 2 * np.maximum(green, blue)) & (red > DARK_LEVEL), 0.5, COVERED  # Light through a finger.
    yield (red > 1.2 * green) & (green > 0.9 * blue) & (red > DARK_LEVEL), math.inf, COVERED  # Skin.


def _is_smooth(region: np.ndarray, coarse: np.ndarray, noise: np.ndarray) -> bool:
    interior = cv2.erode(region, _make_kernel(5)) > 0
    detail = np.abs(coarse - cv2.blur(coarse, (5, 5), borderType=cv2.BORDER_REPLICATE))[interior]
    return bool(np.sort(detail)[int(0.6 * detail.size)] < _compute_min_contrast(noise[interior]))


def _has_straight_boundary(region: np.ndarray, small: np.ndarray) -> bool:
    steepest, total = (cv2.morphologyEx(small, cv2.MORPH_GRADIENT, _make_kernel(side)).max(2) for side in (3, 9))
    boundary = cv2.resize(cv2.morphologyEx(region, cv2.MORPH_GRADIENT, _make_kernel(3)), SMALL_SIZE) > 0
    edges = boundary & (steepest > MIN_LINE_CONTRAST) & (steepest > 0.5 * total)
    # The scene's edges show through a blurred finger too, but the hue changes gradually there.
    hue = np.log((small[..., 0] + np.float32(8)) / (small[..., 2] + np.float32(8)))
    sharp, wide = (cv2.morphologyEx(hue, cv2.MORPH_GRADIENT, _make_kernel(side)) for side in (3, 13))
    edges &= sharp > 0.4 * wide
    lines = cv2.HoughLinesP(edges.view(np.uint8), 1, math.pi / 180, MIN_LINE_PX, None, MIN_LINE_PX, 1)
    return lines is not None and len(lines) > 0


def _has_blurred_margin(region: np.ndarray, thumbnail: np.ndarray) -> bool:
    """Through a wide blur, the scene shows well inside the region's boundary."""
    inside = cv2.erode(region, _make_kernel(3))
    interior = cv2.erode(inside, _make_kernel(3))
    if np.array_equal(inside, interior):
        return True
    contrast = cv2.cvtColor(np.ptp([thumbnail[y::2, x::2] for y, x in np.ndindex(2, 2)], axis=0), cv2.COLOR_RGB2GRAY)
    threshold = MARGIN_CONTRAST_RATIO * max(np.median(contrast[interior > 0]), MIN_TEXTURE_CONTRAST)
    return bool(np.mean(contrast[inside > interior] > threshold) > BLURRED_MARGIN_FRACTION)


def _has_wide_edge(region: np.ndarray, small: np.ndarray) -> bool:
    """A narrow blur spreads the step at the boundary over several pixels."""
    boundary, green = cv2.erode(region, _make_kernel(3)) < region, small[..., 1]
    steepest = cv2.dilate(cv2.morphologyEx(green, cv2.MORPH_GRADIENT, _make_kernel(2)), _make_kernel(9))
    total = cv2.morphologyEx(green, cv2.MORPH_GRADIENT, _make_kernel(9))
    widths = total[2::4, 2::4][boundary] / (steepest[2::4, 2::4][boundary] + 1.0)
    return bool(np.mean(widths > WIDE_EDGE_PX) > WIDE_EDGE_FRACTION)


def _make_kernel(side: int) -> np.ndarray:
    return np.ones((side, side), np.uint8)
