"""How frames are fed and scored: the defaults, and the paper's protocols (sections 4.2, 7 and 10)."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from static_ros.camera import Camera
from static_ros.data.readers.kitti import GARG_CROP
from static_ros.data.readers.nyu import EIGEN_CROP
from static_ros.data.scene import Frame, FrameStream
from static_ros.errors import InputError
from static_ros.metrics import Crop, Limits

KB_WIDTH, KB_HEIGHT = 1216, 352
CROPS: dict[str, Crop | None] = {
    "none": None,
    "eigen": EIGEN_CROP,
    "garg": GARG_CROP,
    # The image is first cut to the KITTI benchmark's size; Garg's fractions of that are rounded down.
    "kb-garg": (143 / KB_HEIGHT, 349 / KB_HEIGHT, 43 / KB_WIDTH, 1172 / KB_WIDTH),
}
ALIGNMENTS = ("none", "median", "disparity")


@dataclass(frozen=True)
class Protocol:
    """`max_depth` and `crop` are the input's own where they are None."""

    max_depth: float | None = None
    min_depth: float = Limits.min_depth
    crop: str | None = None
    flip: bool = False
    align: str = "none"
    frame_step: int = 1
    near: float = 2.0
    """Metres within which reading too far is counted as a danger."""

    def __post_init__(self) -> None:
        if self.max_depth is not None and self.max_depth <= self.min_depth:
            raise InputError(f"the greatest depth must be above {self.min_depth} m, not {self.max_depth}")

    def get_limits(self, stream: FrameStream) -> Limits:
        crop = CROPS[self.crop] if self.crop else stream.crop
        return Limits(self.max_depth or stream.max_depth, crop, self.min_depth)

    def select_frames(self, stream: FrameStream) -> Iterator[Frame]:
        frames = islice(stream.frames, 0, None, self.frame_step)
        return map(apply_kb_crop, frames) if self.crop == "kb-garg" else frames


PROTOCOLS = {
    "default": Protocol(),
    "kitti": Protocol(max_depth=80, min_depth=0.001, crop="kb-garg", flip=True),
    "nyu": Protocol(max_depth=10, min_depth=0.001, crop="eigen", flip=True),
    "sintel": Protocol(crop="none", flip=True, align="disparity"),
}


def apply_kb_crop(frame: Frame) -> Frame:
    """The bottom rows and central columns of a KITTI frame."""
    camera = frame.camera
    top, left = camera.height - KB_HEIGHT, (camera.width - KB_WIDTH) // 2
    if min(top, left) < 0 or (frame.depth is not None and frame.depth.shape != frame.rgb.shape[:2]):
        raise InputError(f"the kb-garg crop needs images and references of one size, at least {KB_WIDTH}x{KB_HEIGHT}")
    window = np.s_[top:, left : left + KB_WIDTH]
    return replace(
        frame,
        rgb=camera.rectify(frame.rgb)[window],
        camera=Camera.pinhole(KB_WIDTH, KB_HEIGHT, camera.fx, camera.fy, camera.cx - left, camera.cy - top),
        depth=None if frame.depth is None else frame.depth[window],
    )


def mirror_frame(frame: Frame) -> Frame:
    """The frame in a mirrored world, as its estimator needs it."""
    camera, flip = frame.camera, np.array([-1, 1, 1, 1], np.float32)
    return replace(
        frame,
        rgb=np.ascontiguousarray(camera.rectify(frame.rgb)[:, ::-1]),
        camera=replace(camera.rectified(), cx=camera.width - 1 - camera.cx),
        mount=frame.mount and replace(frame.mount, roll=-frame.mount.roll),
        pose=None if frame.pose is None else frame.pose * np.outer(flip, flip),
        points=None if frame.points is None else frame.points * flip[:3],
    )


def average_flipped_depth(plain: np.ndarray, mirrored_depth: np.ndarray) -> np.ndarray:
    """The mean of the two passes, ramping to the mirrored one alone at the left and the plain one at the right."""
    image_x = np.linspace(0, 1, plain.shape[1])
    fraction = np.interp(image_x, (0.05, 0.1, 0.9, 0.95), (0, 0.5, 0.5, 1)).astype(np.float32)
    return fraction * plain + (1 - fraction) * mirrored_depth[:, ::-1]


def align(predicted: np.ndarray, true: np.ndarray, method: str, limits: Limits) -> np.ndarray:
    """Fit one frame's paired depths. "disparity" is NVDS's least-squares scale and shift of inverse depth."""
    if method == "none":
        return predicted
    if method == "median":
        return (predicted * (np.median(true) / np.median(predicted))).clip(limits.min_depth, limits.max_depth)
    centred, target = 1 / predicted - (1 / predicted).mean(), 1 / true
    scale = (centred * (target - target.mean())).mean() / max(float(np.square(centred).mean()), 1e-12)
    return 1 / (scale * centred + target.mean()).clip(1 / limits.max_depth, 1 / limits.min_depth)
