"""Parses and validates CameraInfo, and repairs common driver errors."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from static_ros.camera.lens import IDENTITY_ROTATION, Intrinsics, Lens, scale_intrinsics
from static_ros.errors import InputError

Size = tuple[int, int]
HFOV_RANGE = (5, 170)  # degrees; the lower bound also catches radians
CALIBRATION_HINT = (
    "Metres depend on the lens: give {camera} (a ROS calibration file, as the camera_calibration package writes) "
    "or {hfov} (the horizontal field of view in degrees)."
)
TRUST_CALIBRATION_HINT = (
    "Calibrate at the size in use and give {camera}, or give {hfov}. "
    "If the calibration is correct, set {trust_calibration}."
)

# Offsets of the principal point from the image center, as fractions of the image size.
_TYPICAL_CENTER_OFFSET = 0.08
# A calibration for another image size is offset along both axes. A rectified stereo pair can have a large offset along
# one axis, but it corresponds to a small angle.
_MAX_OFFSET_BOTH_AXES, _MAX_OFFSET_ONE_AXIS, _MAX_OFFSET_ONE_AXIS_DEG = 0.12, 0.25, 17
_MAX_PIXEL_ASPECT = 3


class UncalibratedError(InputError):
    """There is no calibration, or it cannot belong to the image."""


class ParsedCalibration(NamedTuple):
    size: Size
    view: Intrinsics
    lens: Lens | None
    repairs: list[str]


@dataclass(frozen=True)
class _SensorGeometry:
    """The sensor size, ROI and binning. Sizes and offsets are in unbinned pixels."""

    size: Size
    offset: Size
    region: Size
    binning: Size

    @property
    def is_cropped(self) -> bool:
        return self.region != self.size or any(self.offset)

    @property
    def output_size(self) -> Size:
        return self.region[0] // self.binning[0], self.region[1] // self.binning[1]

    def to_output_intrinsics(self, intrinsics: Intrinsics) -> Intrinsics:
        fx, fy, cx, cy = intrinsics
        cropped = fx, fy, cx - self.offset[0], cy - self.offset[1]
        return scale_intrinsics(cropped, 1 / self.binning[0], 1 / self.binning[1])

    def to_sensor_intrinsics(self, intrinsics: Intrinsics, applied: tuple[str, ...]) -> Intrinsics:
        """Convert intrinsics that already include the steps in `applied` to those of the full sensor."""
        fx, fy, cx, cy = scale_intrinsics(intrinsics, *self.binning) if "binning" in applied else intrinsics
        return (fx, fy, cx + self.offset[0], cy + self.offset[1]) if "ROI" in applied else (fx, fy, cx, cy)

    def compute_center_offsets(self, intrinsics: Intrinsics) -> tuple[float, float]:
        return abs(intrinsics[2] / self.size[0] - 0.5), abs(intrinsics[3] / self.size[1] - 0.5)


def parse_camera_info(info: Any, image_size: Size | None, rectified: bool, trust: bool) -> ParsedCalibration:
    """Unless `trust` is set, repair an inconsistent calibration if the repair is unambiguous, and else reject it."""
    k, d, r, p = (get_matrix(info, name) for name in "KDRP")
    raw, view = (
        _parse_intrinsics("camera matrix K", k, columns=3),
        _parse_intrinsics("projection matrix P", p, columns=4),
    )
    if raw is None and any(d) and not rectified:
        view = None  # Undistortion requires K.
    if raw is None and view is None:
        raise UncalibratedError("the camera is not calibrated (K is zero or the identity)", CALIBRATION_HINT)
    is_pinhole = rectified or raw is None
    raw, view = raw or view, view or raw
    assert raw and view
    if is_pinhole:
        raw = view

    sensor = _parse_sensor_geometry(info, image_size)
    repairs: list[str] = []
    if not trust:
        sensor, repairs = _repair_sensor_geometry(sensor, image_size)
        if applied := _detect_applied_steps(sensor, raw):
            raw, view = sensor.to_sensor_intrinsics(raw, applied), sensor.to_sensor_intrinsics(view, applied)
            repairs.append(f"the calibration already includes its {' and '.join(applied)}, which is not applied again")
        if inconsistency := next(
            _find_inconsistencies(sensor, raw, image_size, size_is_stated=bool(info.width and info.height)), None
        ):
            raise UncalibratedError(
                f"the calibration cannot belong to this image: {inconsistency}", TRUST_CALIBRATION_HINT
            )
        # A raw image can be rectified to any view, so K can replace an invalid P.
        if inconsistency := next(_find_inconsistencies(sensor, view), None):
            view = raw
            repairs.append(f"K is used in place of P, in which {inconsistency}")
    lens = None if is_pinhole else Lens.parse(sensor.to_output_intrinsics(raw), info.distortion_model, d, r)
    needs_remap = lens is not None and (lens.is_distorting or raw != view)
    return ParsedCalibration(
        sensor.output_size, sensor.to_output_intrinsics(view), lens if needs_remap else None, repairs
    )


def get_matrix(info: Any, name: str) -> list[float]:
    """Return K, D, R or P. The field names are upper case in ROS 1 and lower case in ROS 2."""
    blank = {"K": (0.0,) * 9, "D": (), "R": IDENTITY_ROTATION, "P": (0.0,) * 12}[name]
    values = [float(value) for value in getattr(info, name if hasattr(info, name) else name.lower())] or list(blank)
    if blank and len(values) != len(blank):
        raise InputError(f"the calibration's {name} has {len(values)} numbers, not {len(blank)}")
    if not all(map(math.isfinite, values)):
        raise InputError(f"the calibration's {name} is not finite: {values}")
    return values


def _parse_intrinsics(name: str, values: list[float], columns: int) -> Intrinsics | None:
    """Return None if the matrix is zero or the identity."""
    (fx, _, cx), (_, fy, cy), (bottom_x, bottom_y, _) = (values[row * columns :][:3] for row in range(3))
    if cx == cy == 0 and bottom_x > 0 and bottom_y > 0:  # transposed, as MATLAB writes it
        cx, cy, bottom_x, bottom_y = bottom_x, bottom_y, 0, 0
    if fx == 0 or fx == fy == 1:
        return None
    if fx <= 0 or fy <= 0 or bottom_x or bottom_y:
        raise InputError(f"the {name} must have the rows [fx, 0, cx], [0, fy, cy] and [0, 0, 1], not {values}")
    return fx, fy, cx, cy


def _parse_sensor_geometry(info: Any, image_size: Size | None) -> _SensorGeometry:
    size = (int(info.width), int(info.height)) if info.width and info.height else image_size
    if size is None:
        raise InputError(
            f"the calibration does not state its image_width and image_height: it says {info.width}x{info.height}"
        )
    roi = info.roi
    region = int(roi.width) or size[0], int(roi.height) or size[1]
    binning = max(int(info.binning_x), 1), max(int(info.binning_y), 1)
    return _SensorGeometry(size, (int(roi.x_offset), int(roi.y_offset)), region, binning)


def _repair_sensor_geometry(sensor: _SensorGeometry, image_size: Size | None) -> tuple[_SensorGeometry, list[str]]:
    """Some drivers report the output size in fields that are defined in full-sensor pixels."""

    def undo_binning(pixels: Size) -> Size:
        return pixels[0] * sensor.binning[0], pixels[1] * sensor.binning[1]

    repairs = []
    if sensor.binning != (1, 1) and image_size == sensor.region:
        size = undo_binning(sensor.size) if sensor.size == sensor.region else sensor.size
        sensor = _SensorGeometry(size, undo_binning(sensor.offset), undo_binning(sensor.region), sensor.binning)
        repairs.append("the calibration's sizes are read as counting binned pixels")
    if any(sensor.offset) and sensor.size in (sensor.region, sensor.output_size):
        # The sensor size is unknown, so assume a centered ROI. Any other ROI fails the principal point check.
        width, height = (side + 2 * margin for side, margin in zip(sensor.region, sensor.offset, strict=True))
        sensor = replace(sensor, size=(width, height))
        repairs.append("the calibration's size is read as that of its ROI")
    return sensor, repairs


def _detect_applied_steps(sensor: _SensorGeometry, intrinsics: Intrinsics) -> tuple[str, ...]:
    """Return the steps (binning, ROI) whose inverse moves the principal point to the sensor center."""

    def offset(applied: tuple[str, ...]) -> float:
        return max(sensor.compute_center_offsets(sensor.to_sensor_intrinsics(intrinsics, applied)))

    best = min([(), ("binning",), ("ROI",), ("binning", "ROI")], key=offset)
    return best if offset(()) > _TYPICAL_CENTER_OFFSET >= offset(best) and offset(()) > 2 * offset(best) else ()


def _find_inconsistencies(
    sensor: _SensorGeometry, intrinsics: Intrinsics, image_size: Size | None = None, size_is_stated: bool = True
) -> Iterator[str]:
    (width, height), (fx, fy, cx, cy) = sensor.size, intrinsics
    degrees = math.degrees(2 * math.atan(width / 2 / fx))
    if degrees > HFOV_RANGE[1]:
        yield f"a focal length of {fx:g} pixels would see {degrees:.0f} degrees, so it is not in pixels"
    if max(fx / fy, fy / fx) > _MAX_PIXEL_ASPECT:
        yield f"the focal lengths {fx:g} and {fy:g} are too far apart"
    if width != height and abs(fx - width / 2) <= 0.5 and abs(fy - height / 2) <= 0.5:
        yield f"the focal lengths {fx:g} and {fy:g} are half the image's sides, which is a driver's placeholder"
    center_offsets = sensor.compute_center_offsets(intrinsics)
    angles = (
        math.degrees(math.atan(pixels)) for pixels in (center_offsets[0] * width / fx, center_offsets[1] * height / fy)
    )
    if (
        min(center_offsets) > _MAX_OFFSET_BOTH_AXES
        or any(
            s > _MAX_OFFSET_ONE_AXIS and a > _MAX_OFFSET_ONE_AXIS_DEG
            for s, a in zip(center_offsets, angles, strict=True)
        )
        # Without a size, only the principal point can verify that the calibration matches the image.
        or (not size_is_stated and max(center_offsets) > _TYPICAL_CENTER_OFFSET)
    ):
        yield f"the principal point ({cx:g}, {cy:g}) is far from the centre of {width}x{height}"
    if sensor.offset[0] + sensor.region[0] > width or sensor.offset[1] + sensor.region[1] > height:
        yield f"the ROI reaches outside {width}x{height}"
    if sensor.is_cropped and image_size not in (None, sensor.output_size):
        yield "the ROI and binning give {}x{} pixels, which is not the image's size".format(*sensor.output_size)
