"""The work that the node, `run` and `eval` do around the estimator, for any frame size."""

import time
from dataclasses import replace
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
from rosbags.typesys import Stores, get_typestore

from static_ros.camera import Size
from static_ros.data.readers.scene_directory import SceneSettings
from static_ros.estimator import DepthEstimator
from static_ros.evaluation.bench.clips import FPS, generate_walk
from static_ros.evaluation.bench.startup import run_python
from static_ros.evaluation.bench.timing import FrameTiming, Options, TimedCallable
from static_ros.io.encodings import decode_color
from static_ros.io.messages import FRAME_TOPIC_TYPES, MessageBuilder, OutputOptions
from static_ros.obstacles import ObstacleDetector, RobotLimits

SHORT_SCENE_FRAME_COUNT = 2


def create_node_callable(estimator: DepthEstimator, size: Size) -> TimedCallable:
    """A bgr8 message in; the messages of every topic out, including obstacles, clearing and the scan."""
    # rclpy's messages own a copy of their data.
    builder, frames = MessageBuilder(get_typestore(Stores.ROS2_JAZZY).types.__getitem__, np.copy), generate_walk(size)
    detector = ObstacleDetector(RobotLimits())
    header = builder.message_class("std_msgs/msg/Header")(stamp=None, frame_id="camera")

    def run_frame() -> FrameTiming:
        frame = next(frames)
        message = builder.image(cv2.cvtColor(frame.rgb, cv2.COLOR_RGB2BGR), "bgr8", header)
        started = time.perf_counter()
        result = replace(frame, rgb=decode_color(message)).through(estimator)
        list(builder.make_frame_messages(FRAME_TOPIC_TYPES, result, detector.update(result), header, OutputOptions()))
        return FrameTiming(time.perf_counter() - started, result.key_frame)

    return run_frame


def time_command_s(command: str, options: Options, size: Size, frame_count: int) -> float:
    """Seconds a frame on a scene directory of JPEGs. The time of a short scene is subtracted to remove startup."""
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items() if name != "key_frames"]
    flags += [] if options.get("key_frames", True) else ["--no-key-frames"]
    durations_s = []
    for length in (SHORT_SCENE_FRAME_COUNT, SHORT_SCENE_FRAME_COUNT + frame_count):
        with TemporaryDirectory() as temporary:
            scene = _write_scene(Path(temporary) / "scene", size, length)
            started = time.perf_counter()
            run_python("static_ros.cli.main", command, str(scene), f"--out={temporary}/out", *flags)
            durations_s.append(time.perf_counter() - started)
    return (durations_s[1] - durations_s[0]) / frame_count


def _write_scene(directory: Path, size: Size, length: int) -> Path:
    depth = cv2.imencode(".png", np.full(size[::-1], 3000, np.uint16))[1]
    for name in ("rgb", "depth"):
        (directory / name).mkdir(parents=True)
    for index, frame in enumerate(islice(generate_walk(size), length)):
        cv2.imencode(".jpg", cv2.cvtColor(frame.rgb, cv2.COLOR_RGB2BGR))[1].tofile(directory / f"rgb/{index}.jpg")
        depth.tofile(directory / f"depth/{index}.png")
    frame.camera.to_yaml(directory / "camera.yaml")
    settings = SceneSettings(fps=FPS, depth_units_per_metre=1000, max_depth=10)
    (directory / "scene.json").write_text(settings.model_dump_json())
    return directory
