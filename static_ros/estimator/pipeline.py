"""One camera's stream, in the roll-compensated view: track, select a keyframe, infer, measure, update both filters."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import cv2
import numpy as np

from static_ros.camera import Camera, Mount
from static_ros.estimator.ignored_regions import StaticRegionDetector, detect_padding
from static_ros.estimator.network import Network
from static_ros.estimator.result import VisualMotion
from static_ros.fusion.config import FusionConfig
from static_ros.fusion.depth_filter import DepthFilter, DepthPrior, predict_log_scale
from static_ros.fusion.extrinsics import ExtrinsicsEstimator
from static_ros.fusion.interpolation import correct_prediction
from static_ros.fusion.maps import MIN_INVERSE_DEPTH, DenseMaps, Prediction
from static_ros.fusion.measurements.ground_plane import measure_ground_plane
from static_ros.fusion.measurements.measurement import Measurement
from static_ros.fusion.measurements.motion_stereo import MotionStereo
from static_ros.fusion.measurements.range_sensor import RangeSensorModel, apply_missed_returns, find_missed_returns
from static_ros.fusion.scale_filter import ScaleFilter
from static_ros.geometry.se3 import IDENTITY, invert_transform, to_rotation_vector
from static_ros.tracking.config import TrackingConfig
from static_ros.tracking.keyframe_selection import get_fraction, is_keyframe_expired, is_scene_cut, needs_keyframe
from static_ros.tracking.tracker import Tracker
from static_ros.tracking.tracking_image import TrackingImage, get_size
from static_ros.tracking.warping import KeyframeWarp

# The network's recurrent state was trained on shorter intervals.
MAX_GAP_S = 1.0
# An untextured view is a surface that the robot has approached if it was this near and this much of it is in view.
UNTEXTURED_RANGE_M, MIN_UNTEXTURED_OVERLAP = 2.0, 0.25


@dataclass(frozen=True)
class EstimatorConfig:
    tracking: TrackingConfig = field(default_factory=TrackingConfig)
    fusion: FusionConfig = field(default_factory=FusionConfig)


class PipelineInput(NamedTuple):
    rgb: np.ndarray
    """At the size of the network's input."""
    camera: Camera
    stamp: float
    mount: Mount | None
    pose: np.ndarray | None
    points: np.ndarray | None
    ignored_mask: np.ndarray | None
    add_prior_model: Callable[[DenseMaps], DenseMaps] | None


class PipelineOutput(NamedTuple):
    maps: DenseMaps
    is_keyframe: bool
    visual_motion: VisualMotion | None


class Pipeline:
    """`temporal` is "carried"; "pair", which resets both filters for each frame; or "off", which tracks nothing."""

    def __init__(self, network: Network, temporal: str, config: EstimatorConfig) -> None:
        self._network, self._temporal, self._config = network, temporal, config
        self._tracker, self._static_regions = Tracker(config.tracking), StaticRegionDetector()
        self.extrinsics = ExtrinsicsEstimator(config.fusion.extrinsics)
        self.range_sensor = RangeSensorModel(config.fusion.range)
        self.motion_stereo = MotionStereo(config.fusion.motion_stereo, config.fusion.odometry)
        self.scale_filter, self._depth_filter = ScaleFilter(config.fusion.scale), DepthFilter(config.fusion.depth)
        self._keyframe: PipelineInput | None = None
        self._previous: PipelineInput | None = None
        self.mount: Mount | None = None
        """What the network was last given."""
        self.ignored_mask: np.ndarray | None = None
        self.is_network_state_valid = False

    def process_frame(self, frame: PipelineInput, may_skip_network: bool) -> PipelineOutput:
        image = TrackingImage.from_rgb(frame.rgb, frame.camera)
        warp = self._track_frame(frame, image)
        visual_motion = self._add_sensor_data(frame)
        if warp is not None and may_skip_network and not self._needs_keyframe(frame, warp):
            maps = self._depth_filter.propagate_maps(warp)
            if not self._has_missed_returns(frame, image, maps):
                self._previous = frame
                return PipelineOutput(maps, False, visual_motion)

        warp = self._refine_warp(warp)
        last_mount = self.mount
        self._start_inference(frame, warp)
        # A GPU runs the network during these two steps.
        self.ignored_mask = self._find_ignored_regions(frame, image, warp)
        prior = self._propagate_state(warp)
        prediction = self._finish_inference(frame, image)
        view_change = _compute_view_change(warp, last_mount, self.mount)
        maps = self._fuse_prediction(frame, image, warp, prior, prediction, view_change)
        self._keyframe = self._previous = frame
        return PipelineOutput(maps, True, visual_motion)

    def propagate_untextured_frame(self, frame: PipelineInput) -> PipelineOutput | None:
        """Neither the network nor the tracker can measure a plain wall that fills the view, but odometry can."""
        odometry, keyframe = self._get_odometry(self._keyframe, frame), self._tracker.keyframe
        if self._temporal != "carried" or odometry is None or keyframe is None:
            return None
        warp = KeyframeWarp(self._tracker.assume_motion(frame.stamp, odometry), self._config.tracking)
        maps = self._depth_filter.propagate_maps(warp)
        is_near = get_fraction(maps.inverse_depth * UNTEXTURED_RANGE_M > 1) > 0.9
        if not is_near or get_fraction(~warp.out_of_view_mask) < MIN_UNTEXTURED_OVERLAP:
            return None
        self._add_sensor_data(frame)
        self._previous = frame
        return PipelineOutput(maps._replace(mask=0 * maps.mask), False, None)

    def _track_frame(self, frame: PipelineInput, image: TrackingImage) -> KeyframeWarp | None:
        if self._tracker.keyframe is None:
            return None
        tracking = self._tracker.track_frame(image, frame.stamp, self._get_odometry(self._keyframe, frame))
        return KeyframeWarp(tracking, self._config.tracking)

    def _get_odometry(self, earlier: PipelineInput | None, frame: PipelineInput) -> np.ndarray | None:
        if earlier is None or earlier.pose is None or frame.pose is None or self.motion_stereo.odometry_monitor.error:
            return None
        return invert_transform(frame.pose) @ earlier.pose

    def _add_sensor_data(self, frame: PipelineInput) -> VisualMotion | None:
        step, previous = self._tracker.step, self._previous
        self.extrinsics.set_given_mount(frame.mount)
        self.range_sensor.add_sweep(
            frame.points, frame.stamp, self._get_odometry(previous, frame) if step is None else step
        )
        return None if step is None or previous is None else VisualMotion(previous.stamp, step)

    def _needs_keyframe(self, frame: PipelineInput, warp: KeyframeWarp) -> bool:
        assert self._keyframe is not None and self._previous is not None
        config, age_s = self._config.tracking.keyframe, frame.stamp - self._keyframe.stamp
        object_approach = self._tracker.predict_object_approach(age_s)
        return (
            self._temporal != "carried"
            or age_s <= 0
            or self.extrinsics.has_new_mount
            or is_keyframe_expired(age_s, frame.stamp - self._previous.stamp, object_approach, config)
            or needs_keyframe(warp, config)
        )

    def _has_missed_returns(self, frame: PipelineInput, image: TrackingImage, maps: DenseMaps) -> bool:
        points = self.range_sensor.points
        if frame.points is None or points is None:
            return False
        camera = image.camera.resized(*get_size(image.color))
        log_depth = -np.log(np.maximum(cv2.resize(maps.inverse_depth, camera.size), MIN_INVERSE_DEPTH))
        return len(find_missed_returns(points, log_depth, camera, self._config.fusion.range)[0]) > 0

    def _refine_warp(self, warp: KeyframeWarp | None) -> KeyframeWarp | None:
        """With the motion of an approaching object; or None after a scene cut."""
        if warp is None:
            return None
        tracking = self._tracker.add_object_motion(warp.tracking)
        if tracking.object_motion is not None:
            return KeyframeWarp(tracking, self._config.tracking)
        return None if is_scene_cut(warp, self._config.tracking.keyframe) else warp

    def _start_inference(self, frame: PipelineInput, warp: KeyframeWarp | None) -> None:
        network, interval_s, motion = self._network, 0.0, None
        if self.extrinsics.needs_ground_check:
            self.is_network_state_valid = False
            maps = network.predict_single_image(frame.rgb, frame.camera)
            self.extrinsics.add_prediction_without_mount(maps.inverse_depth, frame.camera)
        transform = None if warp is None or warp.tracking.is_lost else warp.tracking.transform
        self.mount = self.extrinsics.estimate_mount(frame.rgb, frame.camera, frame.stamp, transform)
        if self._keyframe is not None and self._temporal != "off" and self.is_network_state_valid:
            interval_s = frame.stamp - self._keyframe.stamp
        if warp is not None:
            motion = warp.make_network_motion(network.get_grid_size(frame.camera))
        # A model with its own flow does not depend on the tracker.
        has_motion = warp is not None or not network.model.config.temporal.takes_tracker_motion
        interval_s *= has_motion and 0 < interval_s <= MAX_GAP_S
        self.is_network_state_valid = False  # Until the step succeeds, so that a NaN never reaches the next one.
        network.start_inference(frame.rgb, frame.camera, self.mount, interval_s, self._temporal == "carried", motion)

    def _find_ignored_regions(
        self, frame: PipelineInput, image: TrackingImage, warp: KeyframeWarp | None
    ) -> np.ndarray | None:
        """At the size of `image.grey`."""
        static_mask = self._static_regions.update_mask(image.color, warp) if self._temporal != "off" else None
        masks = [mask for mask in (frame.ignored_mask, detect_padding(image.grey), static_mask) if mask is not None]
        return np.any([resize_mask(mask, image.camera.size) for mask in masks], axis=0) if masks else None

    def _propagate_state(self, warp: KeyframeWarp | None) -> DepthPrior | None:
        if warp is None or self._temporal != "carried":
            return None
        return self._depth_filter.propagate_state(warp, (self.mount or Mount(pitch=0.0)).down)

    def _finish_inference(self, frame: PipelineInput, image: TrackingImage) -> Prediction:
        maps = self._network.finish_inference()
        self.is_network_state_valid = True
        if frame.add_prior_model is not None:
            maps = frame.add_prior_model(maps)
        if self.mount is None:
            self.extrinsics.add_prediction_without_mount(maps.inverse_depth, frame.camera)
        camera = image.camera.resized(*get_size(image.color))
        ignored_mask = None if self.ignored_mask is None else resize_mask(self.ignored_mask, camera.size)
        return Prediction.from_maps(maps, camera, ignored_mask)

    def _fuse_prediction(
        self,
        frame: PipelineInput,
        image: TrackingImage,
        warp: KeyframeWarp | None,
        prior: DepthPrior | None,
        prediction: Prediction,
        view_change: float,
    ) -> DenseMaps:
        config = self._config.fusion
        elapsed_s = max(frame.stamp - self._keyframe.stamp, 0.0) if self._keyframe else 0.0
        aligned_scale = None if prior is None else predict_log_scale(prior, prediction)
        if aligned_scale is None:
            self.scale_filter = ScaleFilter(config.scale)
        predicted_scale = aligned_scale or 0.0

        measurements = self._measure_depth(frame, image, warp, prediction, predicted_scale, elapsed_s)
        log_scale = self.scale_filter.update_scale(predicted_scale, view_change, elapsed_s, measurements)
        prior_log_depth = None if prior is None else np.where(prior.valid_mask, prior.state.log_depth, -np.inf)
        dense = correct_prediction(prediction, log_scale, measurements, prior_log_depth, config.interpolation)
        if (points := self.range_sensor.points) is not None:
            dense = dense._replace(
                log_depth=apply_missed_returns(points, dense.log_depth, prediction.camera, config.range)
            )
        scale_step = 0.0 if aligned_scale is None else log_scale - aligned_scale
        maps = self._depth_filter.update_depth(
            prior, prediction, dense, self.scale_filter, scale_step, view_change, elapsed_s
        )

        if self._temporal != "off":
            continued = self._tracker.get_continued_features(warp.tracking if warp else None)
            keyframe = self._tracker.set_keyframe(image, frame.stamp, maps.inverse_depth, continued, self.ignored_mask)
            self.motion_stereo.add_keyframe(keyframe.features, image.camera, frame.pose)
        return maps

    def _measure_depth(
        self,
        frame: PipelineInput,
        image: TrackingImage,
        warp: KeyframeWarp | None,
        prediction: Prediction,
        predicted_scale: float,
        elapsed_s: float,
    ) -> list[Measurement]:
        ground = measure_ground_plane(prediction, self.mount, self._config.fusion.ground_plane)
        returns = self.range_sensor.measure_depth(prediction, self.mount)
        stereo = None
        if self._temporal == "carried":
            stereo = self.motion_stereo.measure_depth(
                prediction,
                self._tracker.get_continued_features(warp.tracking if warp else None),
                image.camera,
                IDENTITY if warp is None else warp.tracking.transform,
                frame.pose,
                predicted_scale,
                None if returns is None else returns.log_scale,
                elapsed_s,
            )
        return [each for each in (ground, returns, stereo) if each is not None]


def resize_mask(mask: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return cv2.resize(mask.view(np.uint8), size, interpolation=cv2.INTER_NEAREST_EXACT).view(bool)


def _compute_view_change(warp: KeyframeWarp | None, last_mount: Mount | None, mount: Mount | None) -> float:
    """As `fusion.config` defines it. The network's error is unrelated to its last once a mount appears or goes."""
    if warp is None or (last_mount is None) != (mount is None):
        return math.inf
    tracking = warp.tracking
    inverse_depth = float(tracking.keyframe.inverse_depth[::8, ::8].mean())
    motion = (
        math.hypot(*to_rotation_vector(tracking.transform)) + 2 * math.hypot(*tracking.transform[:3, 3]) * inverse_depth
    )
    # Without tracking the motion is unknown, so time stands in for it.
    unobserved = tracking.is_lost * max(tracking.stamp - tracking.keyframe.stamp, 0.0)
    return motion + unobserved + max(abs(math.log(warp.row_gains.mean())) - 0.12, 0.0)
