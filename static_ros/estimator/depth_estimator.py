"""The public estimator: its settings, frame validation, and conversion to and from the pipeline's view."""

import copy
import logging
import math
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from static_ros.camera import Camera, Mount, Size, resize_image
from static_ros.errors import InputError
from static_ros.estimator.ignored_regions import load_image_mask
from static_ros.estimator.image_validation import FEATURELESS, FrozenCameraDetector, detect_invalid_image
from static_ros.estimator.input_validation import check_frame, check_image_mask, convert_points, convert_pose
from static_ros.estimator.network import LoadedModel, Network
from static_ros.estimator.pipeline import EstimatorConfig, Pipeline, PipelineInput, PipelineOutput
from static_ros.estimator.result import DepthResult
from static_ros.estimator.roll_check import RollCheck
from static_ros.estimator.roll_compensation import RollCompensation, count_quarter_turns, select_compensated_roll
from static_ros.fusion.maps import DenseMaps
from static_ros.fusion.measurements.prior_model import PriorPrediction, fuse_prior_model
from static_ros.runtime.backend import Progress
from static_ros.runtime.prior_model import open_prior_model
from static_ros.runtime.sources import open_model

TEMPORAL_MODES = ("carried", "pair", "off")
DEFAULT_OUTPUT_SIZE = 640
# The sizes that training covers. Outside them the scale is wrong.
SIZE_RANGE = (0.75, 1.25)
# A stamp that goes back further starts a new stream, as when a bag loops.
MAX_REORDERING_S = 0.5
ROLL_ERROR = (
    "the mount's roll of {:.0f} degrees is rejected, with TF's scan and odometry: the image is upright as it arrives. "
    "Check that TF applies the optical rotation only once"
)
FOCAL_LENGTH_ERROR = (
    "the calibration's focal length is corrected by a factor of {:.2f}: the image rotates that much more than the "
    "odometry. Calibrate in the sensor mode that you use"
)

log = logging.getLogger("static_ros.estimator")


def check_size(size: float) -> None:
    if not SIZE_RANGE[0] <= size <= SIZE_RANGE[1]:
        raise InputError(f"size must be between {SIZE_RANGE[0]} and {SIZE_RANGE[1]}, not {size}")


def print_progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


class DepthEstimator:
    """Metric depth for one camera's stream. It owns the stream's state: use one per camera, one call at a time.

    Args:
        model: "small" (the default), "base", a checkpoint, or a directory written by `static-ros export`.
        backend: one of `runtime.selection.BACKENDS`. "auto" takes the best that is present and passes its check.
        temporal: one of `TEMPORAL_MODES`.
        mount: the camera's height, pitch and roll, where known. It may be set again for every frame.
        key_frames: in the "carried" mode, run the network on keyframes only. False runs it on every frame.
        precision: one of `runtime.selection.PRECISIONS`.
        size: scales the sides of the network's input, within `SIZE_RANGE`. Smaller is faster and less accurate.
        output_size: the longest side of the maps in pixels; 0 keeps the camera's. Frames are never enlarged.
        prior_model: a depth model whose shape is fused with the network's: a hub id, a directory or an ONNX file.
        image_mask: an image file or an array of the camera's aspect ratio. Its black pixels are ignored.
        encoder_folder: a local copy of the encoder, instead of the download.
        threads: CPU threads for OpenVINO; 0 lets it choose.
        progress: receives a line of text for each step of a compilation, and the choice of backend.
    """

    def __init__(
        self,
        model: Path | str | None = None,
        backend: str = "auto",
        temporal: str = "carried",
        mount: Mount | None = None,
        *,
        key_frames: bool = True,
        precision: str = "auto",
        size: float = 1.0,
        output_size: int = DEFAULT_OUTPUT_SIZE,
        prior_model: Path | str | None = None,
        image_mask: Path | str | np.ndarray | None = None,
        encoder_folder: Path | str | None = None,
        threads: int = 0,
        progress: Progress = print_progress,
    ) -> None:
        check_size(size)
        if threads < 0:
            raise InputError(f"threads must be 0 (automatic) or more, not {threads}")
        self.temporal, self.mount, self.output_size, self.key_frames = temporal, mount, output_size, key_frames
        self._image_mask = None if image_mask is None else load_image_mask(image_mask)
        source = open_model(model, Path(encoder_folder) if encoder_folder else None)
        self.config, self.estimator_config, self._size = source.config, EstimatorConfig(), size
        self._network = Network(LoadedModel(source, backend, precision, threads, progress))
        self._prior_model = open_prior_model(prior_model, backend, threads, progress) if prior_model else None
        self.reset()

    def clone(self, image_mask: Path | str | np.ndarray | None = None) -> "DepthEstimator":
        """An estimator for another stream, with these settings and the same loaded model. It may use another thread."""
        other = copy.copy(self)
        other._network = Network(self._network.model)
        other._image_mask = self._image_mask if image_mask is None else load_image_mask(image_mask)
        other.reset()
        return other

    @property
    def backend_name(self) -> str:
        """Such as "openvino-int8". Until the first frame, the one that will be tried first."""
        return self._network.model.backend_name

    @property
    def fallbacks(self) -> list[str]:
        """Why each better backend or precision was rejected."""
        return self._network.model.fallbacks

    @property
    def temporal(self) -> str:
        return self._temporal

    @temporal.setter
    def temporal(self, mode: str) -> None:
        if mode not in TEMPORAL_MODES:
            raise InputError(f"temporal must be one of {', '.join(TEMPORAL_MODES)}, not {mode!r}")
        self._temporal = mode

    @property
    def output_size(self) -> int:
        return self._output_size

    @output_size.setter
    def output_size(self, longest_side: int) -> None:
        if longest_side < 0:
            raise InputError(f"output_size must be 0 (the camera's size) or more, not {longest_side}")
        self._output_size = longest_side

    def reset(self) -> None:
        """Clear the stream's state, and all that was estimated about the camera and the sensors."""
        self._pipeline: Pipeline | None = None
        self._pipeline_key: tuple[Camera, int, str] | None = None
        self._view: RollCompensation | None = None
        self._stream_key: tuple[Camera, int] | None = None
        self._roll_check, self._frozen_camera, self._focal_scale = RollCheck(), FrozenCameraDetector(), 1.0
        self._first_stamp = self._last_stamp = -math.inf
        self._logged_errors: set[str] = set()

    def prepare(self, camera: Camera) -> Size:
        """Compile or load the network for this camera's shape, as the first frame would. Returns its input size."""
        size = self._get_view(camera, self._get_trusted_mount()).size
        self._network.load_backend(size)
        if self._prior_model is not None:
            self._prior_model.prepare(size)
        return size

    def process(
        self,
        rgb: np.ndarray,
        camera: Camera,
        stamp: float,
        pose: np.ndarray | None = None,
        points: np.ndarray | None = None,
    ) -> DepthResult:
        """Estimate one uint8 HxWx3 RGB frame, taken by `camera` at `stamp` seconds.

        `pose` is the 4x4 from the optical frame to the odometry's frame at `stamp`. `points` is a range sensor's
        new measurement, as Nx3 metres in the optical frame.
        """
        check_frame(rgb, camera, stamp)
        stamp = float(stamp)  # A NumPy scalar would propagate into the state and the results.
        check_image_mask(self._image_mask, camera)
        pose, points = convert_pose(pose), convert_points(points)
        self._reset_if_new_stream(camera, stamp)
        camera = _scale_focal_length(camera, self._focal_scale)
        input_size = self.prepare(camera)

        start_time = time.perf_counter()
        output_camera = self._get_output_camera(camera)
        source_rgb, source_camera = _downsample_copy(rgb, camera, input_size, output_camera.size)
        blind = detect_invalid_image(rgb) or self._frozen_camera.detect_frozen_image(source_rgb, pose)
        if not blind:
            self._check_roll(source_rgb, source_camera, camera, stamp)
        if self._roll_check.is_contradicted:
            pose = points = None
        mount = self._get_trusted_mount()
        view = self._get_view(camera, mount)
        frame = PipelineInput(
            view.transform_image(source_rgb, source_camera),
            view.camera,
            stamp,
            None if mount is None else view.transform_mount(mount),
            None if pose is None else view.transform_pose(pose),
            None if points is None else view.transform_points(points),
            None if self._image_mask is None else view.transform_mask(self._image_mask),
            partial(self._add_prior_model, view, source_rgb, source_camera) if self._prior_model else None,
        )
        pipeline, inference_start_time = self._get_pipeline(view), time.perf_counter()

        output: PipelineOutput | None = None
        if blind == FEATURELESS:
            output = pipeline.propagate_untextured_frame(frame)
        elif not blind:  # An invalid image leaves the state as it is, so tracking resumes at the next valid one.
            output = pipeline.process_frame(frame, self.key_frames and self._network.is_slower_than_warping)
        errors = self._collect_sensor_errors(pipeline)
        self._focal_scale *= pipeline.motion_stereo.focal_length_check.correction
        result = DepthResult(
            camera=output_camera,
            stamp=stamp,
            min_depth=self.config.min_depth,
            max_depth=self.config.max_depth,
            blind=blind,
            mount=_get_mount_in_use(mount, pipeline.mount),
            sensor_errors=errors,
            pose=None if "odometry" in errors else pose,
            preprocess_s=inference_start_time - start_time,
            inference_s=time.perf_counter() - inference_start_time,
            _rgb=source_rgb,
            _source_camera=source_camera,
        )
        return result if output is None else _add_output(result, output, pipeline, view)

    def _reset_if_new_stream(self, camera: Camera, stamp: float) -> None:
        """Gaps and repeated stamps keep the state: the images show whether it still holds."""
        key = camera, count_quarter_turns(self.mount.roll if self.mount else 0.0)
        is_restart = stamp < self._last_stamp - MAX_REORDERING_S or stamp <= self._first_stamp
        if key != self._stream_key or is_restart:
            logged_errors = self._logged_errors
            self.reset()
            self._stream_key, self._first_stamp, self._logged_errors = key, stamp, logged_errors
        self._last_stamp = stamp

    def _get_pipeline(self, view: RollCompensation) -> Pipeline:
        key = view.source, count_quarter_turns(view.roll), self.temporal
        if self._pipeline is None or key != self._pipeline_key:
            self._pipeline, self._pipeline_key = Pipeline(self._network, self.temporal, self.estimator_config), key
        return self._pipeline

    def _check_roll(self, rgb: np.ndarray, source_camera: Camera, camera: Camera, stamp: float) -> None:
        view = self._get_view(camera, self._get_trusted_mount())
        if self.config.uncertainty and count_quarter_turns(view.roll) and self._roll_check.is_due(stamp):
            self._get_pipeline(view).is_network_state_valid = False
            rotated = view.transform_image(rgb, source_camera)
            self._roll_check.compare_orientations(self._network, rotated, view.camera, rgb, source_camera, stamp)

    def _get_trusted_mount(self) -> Mount | None:
        """A wrong rotation leaves the height right, and the pitch is then estimated from the image."""
        return Mount(self.mount.height) if self.mount and self._roll_check.is_contradicted else self.mount

    def _get_view(self, camera: Camera, mount: Mount | None) -> RollCompensation:
        roll = select_compensated_roll(mount.roll if mount else 0.0, self._view.roll if self._view else 0.0)
        if self._view is None or (self._view.source, self._view.roll) != (camera, roll):
            width, height = camera.size[::-1] if count_quarter_turns(roll) % 2 else camera.size
            self._view = RollCompensation(camera, roll, self.config.input_size(width, height, self._size))
        return self._view

    def _get_output_camera(self, camera: Camera) -> Camera:
        longest = max(camera.size)
        factor = min(self.output_size or longest, longest) / longest
        return camera.resized(max(1, round(camera.width * factor)), max(1, round(camera.height * factor)))

    def _add_prior_model(self, view: RollCompensation, rgb: np.ndarray, camera: Camera, maps: DenseMaps) -> DenseMaps:
        assert self._prior_model is not None
        size = camera.size[::-1] if count_quarter_turns(view.roll) % 2 else camera.size
        view, description = replace(view, size=size), self._prior_model.description
        prediction = PriorPrediction(
            self._prior_model.predict_inverse_depth(view.transform_image(rgb, camera)),
            description.is_metric,
            description.max_depth,
            description.compute_focal_ratio(view.camera),
        )
        return fuse_prior_model(maps, prediction, self.estimator_config.fusion.prior_model)

    def _collect_sensor_errors(self, pipeline: Pipeline) -> dict[str, str]:
        roll_error = self.mount and self._roll_check.is_contradicted and ROLL_ERROR.format(self.mount.roll)
        candidates = {
            "mount": roll_error or pipeline.extrinsics.error,
            "odometry": pipeline.motion_stereo.odometry_monitor.error,
            "range": pipeline.range_sensor.error,
            "calibration": self._focal_scale != 1 and FOCAL_LENGTH_ERROR.format(self._focal_scale),
        }
        errors = {source: message for source, message in candidates.items() if message}
        for source in errors.keys() - self._logged_errors:
            log.warning("%s", errors[source])
            self._logged_errors.add(source)
        return errors


def _add_output(result: DepthResult, output: PipelineOutput, pipeline: Pipeline, view: RollCompensation) -> DepthResult:
    points, motion, ignored_mask = pipeline.range_sensor.points, output.visual_motion, pipeline.ignored_mask
    return replace(
        result,
        blind=None,
        key_frame=output.is_keyframe,
        scale_source=pipeline.scale_filter.source,
        scale_correction=math.exp(pipeline.scale_filter.log_scale),
        range_points=None if points is None else view.restore_points(points),
        visual_motion=motion and motion._replace(transform=view.restore_transform(motion.transform)),
        _maps=view.restore_maps(output.maps),
        _ignored_mask=None if ignored_mask is None else view.restore_map(ignored_mask.view(np.uint8)),
    )


def _get_mount_in_use(given: Mount | None, refined: Mount | None) -> Mount | None:
    if given is None or given.height is None:
        return given
    return replace(refined, roll=given.roll) if refined else Mount(roll=given.roll)


def _scale_focal_length(camera: Camera, factor: float) -> Camera:
    if factor == 1:
        return camera
    lens = camera.lens
    if lens is not None:
        fx, fy, cx, cy = lens.intrinsics
        lens = replace(lens, intrinsics=(factor * fx, factor * fy, cx, cy))
    return replace(camera, fx=factor * camera.fx, fy=factor * camera.fy, lens=lens)


def _downsample_copy(rgb: np.ndarray, camera: Camera, *sizes: Size) -> tuple[np.ndarray, Camera]:
    """Halved for as long as it still covers `sizes`. A copy, as `color` is lazy and capture loops reuse buffers."""
    resized = rgb
    while all(camera.width >= 2 * width and camera.height >= 2 * height for width, height in sizes):
        camera = camera.for_image(camera.width // 2, camera.height // 2)
        resized = resize_image(resized, camera.size)
    return rgb.copy() if resized is rgb else resized, camera
