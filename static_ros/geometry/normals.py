"""Surface normals from the Sobel gradients of depth."""

import cv2
import numpy as np

from static_ros.camera.geometry import Camera


def compute_surface_normals(inverse_depth: np.ndarray, camera: Camera) -> np.ndarray:
    """HxWx3 unit vectors in the optical frame that face the camera, and 0 in the sky. `camera` may be at any size."""
    camera = camera.resized(inverse_depth.shape[1], inverse_depth.shape[0])
    # On a plane n.p = -d, inverse depth is -(n.ray) / d: its slopes are the normal.
    padded, rays = np.pad(inverse_depth, 1, "reflect", reflect_type="odd"), camera.rays()
    x = cv2.Sobel(padded, -1, 1, 0, scale=camera.fx / 8)[1:-1, 1:-1]
    y = cv2.Sobel(padded, -1, 0, 1, scale=camera.fy / 8)[1:-1, 1:-1]
    z = inverse_depth - x * rays[..., 0] - y * rays[..., 1]
    length = np.sqrt(x * x + y * y + z * z) + 1e-12
    return cv2.merge([(along / -length).astype(np.float32) for along in (x, y, z)])
