"""The pipeline's threads, with stages that block until the test releases them."""

from queue import Queue
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
from fake_estimator import make_fake_result
from harness import CAMERA, TIMEOUT_S, make_header, make_wall_image

from static_ros.camera import Mount
from static_ros.io.messages import get_stamp_seconds
from static_ros.node.calibration import Calibration
from static_ros.node.decode_scheduler import DecodeScheduler
from static_ros.node.diagnostics import Diagnostics
from static_ros.node.messages import BUILDER
from static_ros.node.pipeline import CameraPipeline, FrameContext
from static_ros.node.settings import NodeSettings


class BlockingStage:
    def __init__(self):
        self._entered, self._released = Queue(), Queue()

    def block(self, stamp):
        self._entered.put(stamp)
        self._released.get(timeout=TIMEOUT_S)

    def wait_for_stamp(self):
        return self._entered.get(timeout=TIMEOUT_S)

    def release(self):
        self._released.put(None)


@pytest.fixture
def stages():
    lookup, estimate, publish, stats = BlockingStage(), BlockingStage(), BlockingStage(), Queue()
    result_fields = {}

    def take_sample(header, settings):
        lookup.block(get_stamp_seconds(header))
        return SimpleNamespace(pose=None, points=None, optical_to_frame=None), Mount()

    def process(rgb, camera, stamp, pose, points):
        estimate.block(stamp)
        return make_fake_result(np.ones((2, 2), np.float32), camera, stamp=stamp, **result_fields)

    estimator, sensors = Mock(process=process, backend_name="fake"), Mock(take_sample=take_sample)
    publishers = Mock(publish_result=lambda result, *_: publish.block(result.stamp), publish_stats=stats.put)
    diagnostics = Diagnostics(Mock())
    pipeline = CameraPipeline(publishers, Calibration("image", "camera_info"), diagnostics)

    def submit_frame(stamp, reset_count=0):
        context = FrameContext(estimator, sensors, NodeSettings(hfov=60), reset_count, 0.0)
        pipeline.submit_image(BUILDER.image(make_wall_image(size=CAMERA.size), "rgb8", make_header(stamp)), context)
        assert lookup.wait_for_stamp() == stamp

    def run_frame(stamp, reset_count=0):
        submit_frame(stamp, reset_count)
        for stage in (lookup, estimate, publish):
            stage.release()
        return stats.get(timeout=TIMEOUT_S)

    yield SimpleNamespace(**locals())
    pipeline.stop()


def test_stages_overlap_and_latest_frame_takes_over_the_scans_of_a_dropped_frame(stages):
    stages.submit_frame(1)
    stages.lookup.release()
    assert stages.estimate.wait_for_stamp() == 1
    stages.submit_frame(2)
    stages.lookup.release()
    stages.estimate.release()
    assert (stages.publish.wait_for_stamp(), stages.estimate.wait_for_stamp()) == (1, 2)
    stages.submit_frame(3)  # All three stages are now running.
    stages.lookup.release()
    stages.sensors.buffer.restore_scans.assert_not_called()
    stages.submit_frame(4)
    stages.sensors.buffer.restore_scans.assert_called_once()
    stages.lookup.release()
    stages.publish.release()
    stages.estimate.release()
    assert (stages.publish.wait_for_stamp(), stages.estimate.wait_for_stamp()) == (2, 4)
    stages.estimate.release()
    stages.publish.release()
    stages.publish.release()
    stats = [stages.stats.get(timeout=TIMEOUT_S) for _ in range(3)]
    assert [get_stamp_seconds(message.header) for message in stats] == [1, 2, 4]
    assert (stats[-1].published, stats[-1].dropped) == (3, 1)


def test_decoding_is_deferred_until_shortly_before_the_fastest_recent_keyframe_would_end():
    scheduler = DecodeScheduler()
    scheduler.decode_duration_s = 0.01
    scheduler.start_estimate(0.0)
    assert scheduler.compute_delay_s(0.0) == 0
    for keyframe_duration_s in (0.5, 0.12, None):
        scheduler.finish_estimate(keyframe_duration_s)
    scheduler.start_estimate(10.0)
    assert [scheduler.compute_delay_s(now) for now in (10.03, 10.11)] == pytest.approx([0.07, 0])


def test_reset_clears_each_stage_once(stages):
    resets = stages.sensors.buffer.reset_estimates, stages.estimator.reset, stages.publishers.reset_obstacles
    for stamp, reset_count in [(1, 0), (2, 1), (3, 1)]:
        stages.run_frame(stamp, reset_count)
        assert [reset.call_count for reset in resets] == [reset_count] * 3


def test_diagnostics_name_rejected_sensors_and_a_frozen_camera(stages):
    motion = 0.5, np.eye(4)
    stages.result_fields.update(sensor_errors={"odometry": "its scale is 2.0", "mount": "pitch"}, visual_motion=motion)
    stages.run_frame(1)
    status = stages.diagnostics.make_status("depth", "fake", [])
    assert status.level == status.WARN
    assert status.message == "Inconsistent odometry: its scale is 2.0; The mount is rejected: pitch"
    assert {pair.key: pair.value for pair in status.values}["sensor_errors"] == "odometry, mount"

    stages.result_fields.update(sensor_errors={}, blind="the image is frozen")
    stages.run_frame(2)
    assert stages.sensors.buffer.add_visual_motion.call_args_list[0].args == (1, motion)
    status = stages.diagnostics.make_status("depth", "fake", [])
    assert status.level == status.ERROR and "frozen" in status.message
