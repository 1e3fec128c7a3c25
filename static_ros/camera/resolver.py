"""Selects the calibration of each image, for `run`, `eval`, `train` and the node."""

import logging
import math
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from static_ros.camera.calibration_file import read_calibration
from static_ros.camera.geometry import Camera
from static_ros.camera.info import CALIBRATION_HINT, Size, UncalibratedError, parse_camera_info
from static_ros.errors import InputError, error_context

RECTIFY_MODES = ("auto", "always", "never")

log = logging.getLogger(__name__)


def is_rectified_topic(topic: str) -> bool:
    """Whether a topic's name (image_rect, image_rect_color, rect/image) denotes rectified images."""
    return re.search(r"(^|[/_])rect(ified)?([/_]|$)", topic) is not None


@dataclass(frozen=True, kw_only=True)
class CameraOptions:
    camera: Path | str | None = None
    """A calibration file. It, or `hfov`, replaces CameraInfo."""
    hfov: float | None = None
    rectify: str = "auto"
    """Whether to undistort images. "auto" undistorts unless `is_rectified_topic` holds."""
    trust_calibration: bool = False
    """Skip validation and repair, and treat any change of image size as a resize."""

    def __post_init__(self) -> None:
        if self.rectify not in RECTIFY_MODES:
            raise InputError(f"rectify must be one of {', '.join(RECTIFY_MODES)}, not {self.rectify!r}")

    @property
    def replaces_camera_info(self) -> bool:
        return self.camera is not None or self.hfov is not None


class CalibrationResolver:
    """One instance per image source. Unless `stills` is set, the images are consecutive frames of one camera."""

    def __init__(self, options: CameraOptions, image_topic: str = "", *, stills: bool = False) -> None:
        self.options, self._stills, self._trust_calibration = options, stills, options.trust_calibration
        self._rectified = options.rectify == "never" or (options.rectify == "auto" and is_rectified_topic(image_topic))
        self._file = None if options.camera is None else read_calibration(options.camera)
        self._first_size: Size | None = None
        self._first_scale: float | None = None
        self._logged_notes: set[str] = set()
        self.description = ""
        """The source and intrinsics of the last resolved camera, and the repairs that were applied."""

    def resolve_camera(self, size: Size, info: Any = None, info_source: str = "CameraInfo") -> Camera:
        """`info` is the current CameraInfo. It is required unless `options.replaces_camera_info` holds."""
        if self._file is not None:
            info, info_source = self._file, f"calibration file {self.options.camera}"
        elif self.options.hfov is not None:
            info, info_source = None, f"a field of view of {self.options.hfov:g} degrees"
        elif info is None:
            raise UncalibratedError("there is no calibration", CALIBRATION_HINT)
        with error_context(info_source):
            camera, notes = (self._resolve_hfov(size), []) if info is None else self._resolve_camera_info(info, size)
        self._first_size = self._first_size or size
        for note in set(notes) - self._logged_notes:
            log.warning("%s: %s", info_source, note)
            self._logged_notes.add(note)
        lens = f"{camera.lens.model} lens" if camera.lens else "no distortion"
        numbers = "{}x{}, fx {:.1f}, fy {:.1f}, cx {:.1f}, cy {:.1f}".format(*size, *camera.intrinsics)
        self.description = "; ".join([f"{info_source}: {numbers}, {lens}", *notes])
        return camera

    def _resolve_hfov(self, size: Size) -> Camera:
        assert self.options.hfov is not None
        camera, first = Camera.from_hfov(*size, self.options.hfov), self._first_size or size
        if size == first:
            return camera
        if size != first[::-1]:
            self._reject_possible_crop(size, first)
            return camera
        # A 90 degree rotation keeps the focal length and changes the horizontal field of view.
        focal = Camera.from_hfov(*first, self.options.hfov).fx
        return replace(camera, fx=focal, fy=focal)

    def _resolve_camera_info(self, info: Any, size: Size) -> tuple[Camera, list[str]]:
        # A calibration without a size applies to the size of the first image.
        parsed = parse_camera_info(
            info, size if info.width else self._first_size or size, self._rectified, self._trust_calibration
        )
        camera = Camera(*parsed.size, *parsed.view, parsed.lens).for_image(*size)
        scale, notes = size[0] / parsed.size[0], parsed.repairs
        if size != parsed.size:
            if not math.isclose(scale, self._first_scale or scale):
                self._reject_possible_crop(size, parsed.size)
            notes.append(
                "the calibration for {}x{} is scaled to the image's {}x{}. The metres are wrong if this mode of the "
                "camera crops its sensor".format(*parsed.size, *size)
            )
        self._first_scale = self._first_scale or scale
        return camera, notes

    def _reject_possible_crop(self, size: Size, calibrated: Size) -> None:
        """A crop keeps the focal length and a resize does not, and a single image cannot distinguish them."""
        if not (self._stills or self._trust_calibration):
            raise InputError(
                "the image is {}x{}, but the calibration is for {}x{}. One of them changed in mid-stream, which may "
                "be a crop: waiting for them to match".format(*size, *calibrated),
                "If the image was only resized, give {trust_calibration}.",
            )
