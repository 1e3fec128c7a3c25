"""One camera's three stages: decode, estimate and publish.

Each stage has its own thread, so the frame rate is that of the slowest stage. A stage takes the latest output of its
predecessor and drops older ones, so frames never queue.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from rclpy.exceptions import InvalidHandle
from std_msgs.msg import Header

from static_ros.camera import Camera, Mount
from static_ros.errors import StaticRosError
from static_ros.estimator import DepthEstimator, DepthResult
from static_ros.io.images import compute_min_decode_side
from static_ros.io.messages import get_stamp_seconds
from static_ros.msg import DepthStats
from static_ros.node.calibration import Calibration
from static_ros.node.decode_scheduler import DecodeScheduler
from static_ros.node.diagnostics import Diagnostics, format_mount
from static_ros.node.image_input import ImageInput
from static_ros.node.launch_config import format_error
from static_ros.node.outputs import Publishers
from static_ros.node.sensor_inputs import SensorInputs
from static_ros.node.settings import NodeSettings
from static_ros.node.worker import LatestItemWorker
from static_ros.sensors.buffer import SensorSample
from static_ros.sensors.transforms import normalize_frame_id

IDLE_PERIOD_S = 1.0
MAX_PREPARE_DURATION_S = 0.5

Item = TypeVar("Item")


@dataclass(frozen=True)
class FrameContext:
    """The node's state at the arrival of an image."""

    estimator: DepthEstimator
    sensors: SensorInputs
    settings: NodeSettings
    reset_count: int
    """A stage clears its state when this differs from the previous frame's."""
    arrival_time: float
    """By time.perf_counter."""


@dataclass(frozen=True)
class _DecodedFrame:
    context: FrameContext
    header: Header
    rgb: np.ndarray
    camera: Camera
    sample: SensorSample
    mount: Mount
    decode_s: float
    sensors_s: float


class CameraPipeline:
    def __init__(self, publishers: Publishers, calibration: Calibration, diagnostics: Diagnostics) -> None:
        self._publishers, self._calibration, self._diagnostics = publishers, calibration, diagnostics
        self.image_input = ImageInput(diagnostics.warn)
        self._last_decode_time = -IDLE_PERIOD_S
        self._reset_counts = {"decode": 0, "estimate": 0, "publish": 0}
        self._scheduler = DecodeScheduler()
        self._decode_worker = self._start_worker("decode", self._decode_frame, self._defer_decoding)
        self._estimate_worker = self._start_worker("estimate", self._estimate_depth)
        self._publish_worker = self._start_worker("publish", self._publish_result)

    def submit_image(self, message: Any, context: FrameContext) -> None:
        self.image_input.queue_packet(message)
        self._submit_item(self._decode_worker, (message, context))

    def stop(self) -> None:
        for worker in (self._decode_worker, self._estimate_worker, self._publish_worker):
            worker.stop()

    def _defer_decoding(self) -> None:
        if self._estimate_worker.has_pending_item:
            self._scheduler.wait_until_due()

    def _decode_frame(self, item: tuple[Any, FrameContext]) -> None:
        message, context = item
        settings, start_time = context.settings, time.perf_counter()
        image = self.image_input.get_latest_image(message)
        # Without subscribers, an occasional frame still compiles the network and reveals input errors.
        is_idle = not self._publishers.list_subscribed_topics()
        if image is None or (is_idle and start_time - self._last_decode_time < IDLE_PERIOD_S):
            return
        self._last_decode_time = start_time
        header = Header(
            stamp=image.header.stamp, frame_id=normalize_frame_id(settings.frame_id or image.header.frame_id)
        )
        decoded = self.image_input.decode_image(image, compute_min_decode_side(settings.output_size))
        decode_s = time.perf_counter() - start_time
        camera = self._calibration.resolve_camera(
            header, decoded.stored_size, settings, start_time - context.arrival_time
        )
        camera = camera.for_image(decoded.rgb.shape[1], decoded.rgb.shape[0])
        self._diagnostics.set_value(
            "calibration", self._calibration.description, change_key=self._calibration.description
        )

        sensors_start_time = time.perf_counter()
        if self._is_reset_pending("decode", context):
            context.sensors.buffer.reset_estimates()
        # This frame replaces one that still waits for the estimator, and takes over its scans.
        if self._submit_item(self._estimate_worker, None):
            context.sensors.buffer.restore_scans()
        sample, mount = context.sensors.take_sample(header, settings)
        sensors_s = time.perf_counter() - sensors_start_time
        self._scheduler.decode_duration_s = time.perf_counter() - start_time
        frame = _DecodedFrame(context, header, decoded.rgb, camera, sample, mount, decode_s, sensors_s)
        self._submit_item(self._estimate_worker, frame)

    def _estimate_depth(self, frame: _DecodedFrame) -> None:
        estimator, settings, start_time = frame.context.estimator, frame.context.settings, time.perf_counter()
        if self._is_reset_pending("estimate", frame.context):
            estimator.reset()
        estimator.temporal, estimator.key_frames = settings.temporal, settings.key_frames
        estimator.mount, estimator.output_size = frame.mount, settings.output_size
        estimator.prepare(frame.camera)
        is_idle = not self._publishers.list_subscribed_topics()
        self._diagnostics.activity = "Idle: no output has a subscriber" if is_idle else ""
        if is_idle:
            self._diagnostics.record_success()
        elif time.perf_counter() - start_time > MAX_PREPARE_DURATION_S and self._estimate_worker.has_pending_item:
            self._diagnostics.increment_count("dropped")  # outdated by the compilation
        else:
            stamp = get_stamp_seconds(frame.header)
            self._scheduler.start_estimate(time.perf_counter())
            result = estimator.process(frame.rgb, frame.camera, stamp, frame.sample.pose, frame.sample.points)
            self._scheduler.finish_estimate(result.preprocess_s + result.inference_s if result.key_frame else None)
            self._submit_item(self._publish_worker, (frame, result))
            frame.context.sensors.buffer.add_visual_motion(stamp, result.visual_motion)

    def _publish_result(self, item: tuple[_DecodedFrame, DepthResult]) -> None:
        frame, result = item
        context, start_time = frame.context, time.perf_counter()
        if self._is_reset_pending("publish", context):
            self._publishers.reset_obstacles()
        self._publishers.publish_result(result, frame.header, frame.sample.optical_to_frame, context.settings)
        end_time = time.perf_counter()
        self._record_result(result, end_time - context.arrival_time)
        self._publishers.publish_stats(
            DepthStats(
                header=frame.header,
                backend=context.estimator.backend_name,
                temporal=context.settings.temporal,
                key_frame=bool(result.key_frame),
                blind=result.blind or "",
                scale_source=result.scale_source,
                scale_correction=float(result.scale_correction),
                decode_ms=1000 * frame.decode_s,
                sensors_ms=1000 * frame.sensors_s,
                preprocess_ms=1000 * result.preprocess_s,
                inference_ms=1000 * result.inference_s,
                publish_ms=1000 * (end_time - start_time),
                latency_ms=1000 * (end_time - context.arrival_time),
                **self._diagnostics.counts,
            )
        )

    def _record_result(self, result: DepthResult, latency_s: float) -> None:
        diagnostics = self._diagnostics
        diagnostics.set_value("sensor_errors", ", ".join(result.sensor_errors))
        diagnostics.set_value("blind", result.blind or "")
        for source, reason in result.sensor_errors.items():
            prefix = "The mount is rejected" if source == "mount" else f"Inconsistent {source}"
            diagnostics.warn(f"{prefix}: {reason}")
        if result.blind:
            diagnostics.record_rejection(f"the camera is blind: {result.blind}")
            return
        diagnostics.record_success(latency_s)
        diagnostics.increment_count("key_frames", int(result.key_frame))
        diagnostics.set_value("refined_mount", format_mount(result.mount or Mount()))
        diagnostics.set_value("scale_source", result.scale_source)
        diagnostics.set_value("scale_correction", f"{result.scale_correction:.3f}")

    def _is_reset_pending(self, stage: str, context: FrameContext) -> bool:
        previous_count, self._reset_counts[stage] = self._reset_counts[stage], context.reset_count
        return previous_count != context.reset_count

    def _submit_item(self, worker: LatestItemWorker[Item], item: Item | None) -> bool:
        is_replaced = worker.submit_item(item)
        self._diagnostics.increment_count("dropped", int(is_replaced))
        return is_replaced

    def _start_worker(
        self, name: str, process_item: Callable[[Item], None], wait_until_ready: Callable[[], None] = lambda: None
    ) -> LatestItemWorker[Item]:
        def process_and_report_errors(item: Item) -> None:
            try:
                process_item(item)
            except InvalidHandle:
                pass  # The node was destroyed during the frame.
            except StaticRosError as error:
                self._diagnostics.record_rejection(format_error(error))
            except Exception as error:  # Backends raise arbitrary exceptions, and the next frame may succeed.
                self._diagnostics.record_rejection(f"{type(error).__name__}: {error}")

        return LatestItemWorker(name, process_and_report_errors, wait_until_ready)
