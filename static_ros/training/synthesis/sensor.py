"""Camera sensor simulation: colour, exposure, blur, noise and compression."""

from dataclasses import dataclass, field

import cv2
import numpy as np

LUMA = np.array([0.299, 0.587, 0.114])


@dataclass(frozen=True, eq=False)
class CameraSensorModel:
    colour: np.ndarray = field(default_factory=lambda: np.eye(3))
    gamma: float = 1.0
    blur: float = 0.0
    """Sigma in pixels; below 0 it sharpens."""
    noise: float = 0.0
    """Sigma in grey levels."""
    jpeg_quality: int = 0

    @classmethod
    def random(cls, rng: np.random.Generator, strength: float = 1.0) -> "CameraSensorModel":
        mono = rng.random() < 0.1 * strength
        saturation = 0.0 if mono else np.exp(rng.normal(0, 0.25 * strength))
        gains = np.exp(rng.normal(0, 0.15 * strength) + rng.normal(0, 0.06 * strength * (not mono), 3))
        return cls(
            colour=gains[:, None] * (saturation * np.eye(3) + (1 - saturation) * LUMA),
            gamma=float(np.exp(rng.normal(0, 0.15 * strength))),
            blur=rng.choice([0, 0, -0.7, rng.uniform(0.3, 1.0)]) * strength,
            noise=rng.choice([0, rng.uniform(0, 2), rng.uniform(0, 6)]) * strength,
            jpeg_quality=int(rng.integers(40, 95)) if rng.random() < 0.15 * strength else 0,
        )

    def capture(
        self, rgb: np.ndarray, rng: np.random.Generator, exposure: float = 1.0, motion_blur: np.ndarray | None = None
    ) -> np.ndarray:
        """`motion_blur` is the image's motion during the exposure, in pixels."""
        image = cv2.transform(rgb, self.colour * exposure)
        image = cv2.LUT(image, np.rint(255 * np.linspace(0, 1, 256) ** self.gamma).astype(np.uint8))
        if motion_blur is not None and np.abs(motion_blur).max() > 1:
            image = cv2.filter2D(image, -1, _make_motion_blur_kernel(motion_blur))
        if self.blur:
            blurred = cv2.GaussianBlur(image, (0, 0), abs(self.blur))
            image = blurred if self.blur > 0 else cv2.addWeighted(image, 1.8, blurred, -0.8, 0)
        if self.noise:
            grain = rng.standard_normal(image.shape[:2], np.float32) * np.float32(self.noise)
            image = cv2.add(image, cv2.merge([grain] * 3), dtype=cv2.CV_8U)
        if self.jpeg_quality:
            encoded = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, self.jpeg_quality])[1]
            image = np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR))
        return image


def _make_motion_blur_kernel(motion_blur: np.ndarray) -> np.ndarray:
    kernel = np.zeros((9, 9), np.float32)
    x, y = np.rint(4 + np.linspace(-0.5, 0.5, 16) * motion_blur.clip(-8, 8)[:, None]).astype(int)
    np.add.at(kernel, (y, x), 1 / 16)
    return kernel
