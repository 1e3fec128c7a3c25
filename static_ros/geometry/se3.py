"""Rigid transforms as 4x4 matrices. `cv2.Rodrigues` has less overhead for one matrix than SciPy's `Rotation`."""

import cv2
import numpy as np

IDENTITY = np.eye(4)
IDENTITY.flags.writeable = False


def make_transform(rotation_vector: np.ndarray, translation: np.ndarray | tuple[float, ...]) -> np.ndarray:
    transform = np.eye(4)
    transform[:3, :3], transform[:3, 3] = cv2.Rodrigues(rotation_vector)[0], translation
    return transform


def to_rotation_vector(transform: np.ndarray) -> np.ndarray:
    return cv2.Rodrigues(transform[:3, :3])[0].ravel()


def invert_transform(transform: np.ndarray) -> np.ndarray:
    inverse = np.eye(4)
    inverse[:3, :3] = transform[:3, :3].T
    inverse[:3, 3] = -transform[:3, 3] @ transform[:3, :3]
    return inverse


def scale_transform(transform: np.ndarray, factor: float) -> np.ndarray:
    """The transform after `factor` times the duration, at constant linear and angular velocity."""
    return make_transform(factor * to_rotation_vector(transform), factor * transform[:3, 3])
