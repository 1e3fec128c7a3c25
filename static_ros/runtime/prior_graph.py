"""The graph of a prior model: a uint8 [1, H, W, 3] `image` in, and one float32 `output` map out."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel

from static_ros.camera import Camera, Size
from static_ros.runtime.backend import BackendValidationError
from static_ros.runtime.graph import Graph
from static_ros.runtime.reference import CAMERA_HEIGHT_M, HFOV_DEG, TOLERANCES, render_corridor
from static_ros.runtime.session import Session


class PriorDescription(BaseModel):
    is_metric: bool
    """Whether the output is in metres, for the model's training lens. Otherwise scale and shift are unknown."""
    max_depth: float | None = None
    training_focal: float | None = None
    """The training lens's focal length over the square root of the image area, where known."""
    outputs_depth: bool = False
    """Otherwise `output` is inverse depth."""
    input_sizes: list[Size]

    def compute_focal_ratio(self, camera: Camera) -> float | None:
        focal = math.sqrt(camera.fx * camera.fy / (camera.width * camera.height))
        return focal / self.training_focal if self.training_focal else None


def run_session(session: Session, image: np.ndarray) -> np.ndarray:
    session.arrays["image"][0] = image
    session.start_run()
    session.finish_run()
    return session.arrays["output"].squeeze().copy()


def render_test_image(size: Size) -> np.ndarray:
    return render_corridor(Camera.from_hfov(*size, HFOV_DEG), CAMERA_HEIGHT_M, 0.0)


@dataclass(frozen=True)
class PriorGraph(Graph):
    def record_reference(self, predict: Callable[[np.ndarray], np.ndarray]) -> None:
        image = render_test_image(self.size)
        np.savez_compressed(self.reference, image=image, output=predict(image))

    def validate_session(self, session: Session, precision: str) -> dict[str, float]:
        with np.load(self.reference) as stored:
            actual, expected = run_session(session, stored["image"]), stored["output"]
        # Relative to the whole map, because disparity may be zero or negative in places.
        difference = float(np.abs(actual - expected).mean() / max(np.abs(expected).mean(), 1e-12))
        if not difference <= TOLERANCES[precision]:
            raise BackendValidationError(
                f"its output differs from the reference by {difference:.3f}, and the limit is {TOLERANCES[precision]}"
            )
        return {"output": difference}
