"""Rule-based sky labels for outdoor images, since no depth sensor measures the sky."""

import cv2
import numpy as np


def find_sky(rgb: np.ndarray, depth: np.ndarray, horizon: float) -> np.ndarray:
    """Smooth, bright or blue regions that reach the top of the image and hold no measurement."""
    measured = depth > 0
    red, green, blue = cv2.split(cv2.GaussianBlur(rgb, (3, 3), 0).astype(np.int16))
    coloured = ((blue > 215) & (blue >= red - 6) & (green > 190)) | ((blue > 130) & (blue > red + 25) & (blue >= green))
    smooth = cv2.morphologyEx(blue, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) < 16
    candidate = coloured & smooth
    candidate[max(round(horizon), 0) :] = False
    count, numbered = cv2.connectedComponents(candidate.view(np.uint8), connectivity=4)
    regions = numbered.astype(np.intp)
    areas, hits = np.bincount(regions.ravel(), minlength=count), np.bincount(regions[measured], minlength=count)
    at_top = np.isin(np.arange(count), regions[:3])
    is_sky = at_top & (areas > 0.001 * regions.size) & (hits < 0.004 * areas)
    # Reject regions that border on near measurements, such as sunlit walls.
    near = cv2.dilate((measured & (depth < 20)).view(np.uint8), np.ones((15, 15), np.uint8)).view(bool)
    is_sky &= np.bincount(regions[near], minlength=count) < 0.015 * areas
    is_sky[0] = False
    grown = cv2.dilate(np.take(is_sky, regions).view(np.uint8), np.ones((3, 3), np.uint8)).view(bool)
    return grown & coloured & ~measured
