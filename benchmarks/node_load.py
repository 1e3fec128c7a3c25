"""Publishes a video to the installed depth_node, and prints its frame rate, stage times, output age and memory."""

import argparse
import array
import json
import os
import signal
import subprocess
import sys
import threading
import time
from itertools import islice
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import psutil
import rclpy
from ament_index_python.packages import get_package_prefix
from rclpy.node import Node
from rclpy.qos import qos_profile_sensor_data
from rclpy.time import Time
from sensor_msgs.msg import CameraInfo, CompressedImage, Image
from static_ros.msg import DepthStats
from std_msgs.msg import Header

from static_ros.camera import Camera, Size, resize_image
from static_ros.data.inputs import InputOptions, open_input
from static_ros.data.scene import Frame
from static_ros.evaluation.demo_clip import make_demo_frames
from static_ros.node.messages import BUILDER
from static_ros.node.outputs import TOPIC_TYPES
from static_ros.node.transport import use_large_image_profile

WARM_UP_OUTPUT_COUNT = 20
MEMORY_SAMPLE_COUNT = 100
CLIP_FRAME_COUNT = 90
STAGES = ("decode_ms", "sensors_ms", "preprocess_ms", "inference_ms", "publish_ms")


def read_clip(path: Path | None) -> list[Frame]:
    if path is None:
        return list(islice(make_demo_frames(), CLIP_FRAME_COUNT))
    with open_input(path, InputOptions()) as streams:
        return list(islice(streams[0].frames, CLIP_FRAME_COUNT))


def make_messages(frame: Frame, size: Size, as_jpeg: bool) -> tuple[Any, CameraInfo]:
    """Scale the frame to cover `size`, and crop its center."""
    scale = max(size[0] / frame.camera.width, size[1] / frame.camera.height)
    scaled = frame.camera.resized(round(frame.camera.width * scale), round(frame.camera.height * scale))
    left, top = (scaled.width - size[0]) // 2, (scaled.height - size[1]) // 2
    rgb = resize_image(frame.camera.rectify(frame.rgb), scaled.size)[top : top + size[1], left : left + size[0]]
    header = Header(frame_id="camera_optical")
    info = BUILDER.camera_info(Camera.pinhole(*size, scaled.fx, scaled.fy, scaled.cx - left, scaled.cy - top), header)
    if not as_jpeg:
        return BUILDER.image(rgb, "rgb8", header), info
    data = array.array("B", cv2.imencode(".jpg", rgb[..., ::-1])[1].tobytes())
    return CompressedImage(header=header, format="jpeg", data=data), info


class LoadGenerator(Node):
    """Publishes the same frames as every camera. Statistics are those of the first camera."""

    def __init__(self, options: argparse.Namespace) -> None:
        super().__init__("load", namespace=f"/load_{os.getpid()}")
        self.stats: list[DepthStats] = []
        self.ages_ms: list[float] = []
        self.camera_names = [f"camera_{index}" for index in range(options.cameras)] if options.cameras > 1 else []
        width, height = map(int, options.size.split("x"))
        clip = [make_messages(frame, (width, height), options.jpeg) for frame in read_clip(options.video)]
        self._frames = clip + clip[-2:0:-1]  # forwards and backwards, so that the loop has no cut
        prefixes = [f"{name}/" for name in self.camera_names] or [""]
        image_qos = qos_profile_sensor_data if options.best_effort else 5
        self._image_publishers = [self.create_publisher(type(clip[0][0]), f"{p}image", image_qos) for p in prefixes]
        self._info_publishers = [self.create_publisher(CameraInfo, f"{p}camera_info", 5) for p in prefixes]
        self.create_subscription(DepthStats, f"{prefixes[0]}depth/stats", self.stats.append, 100)
        self.create_subscription(Image, f"{prefixes[0]}depth/image", self._on_depth, 5)
        for topic in TOPIC_TYPES if options.all_outputs else {"depth/image", *options.outputs}:
            for prefix in prefixes[topic in ("depth/image", "depth/stats") :]:
                self.create_subscription(TOPIC_TYPES[topic], prefix + topic, lambda _: None, 1, raw=True)
        self._period_s, self._sent_count, self._send_time = 1 / options.rate, 0, time.monotonic()

    def send_frame(self) -> None:
        self._send_time = max(self._send_time + self._period_s, time.monotonic() - self._period_s)
        time.sleep(max(self._send_time - time.monotonic(), 0))
        image, info = self._frames[self._sent_count % len(self._frames)]
        image.header.stamp = info.header.stamp = Time(nanoseconds=time.time_ns()).to_msg()
        for info_publisher, image_publisher in zip(self._info_publishers, self._image_publishers, strict=True):
            info_publisher.publish(info)
            image_publisher.publish(image)
        self._sent_count += 1

    def _on_depth(self, depth: Image) -> None:
        self.ages_ms.append((time.time_ns() - Time.from_msg(depth.header.stamp).nanoseconds) / 1e6)


def measure_node(load: LoadGenerator, node: psutil.Popen, frame_count: int) -> dict[str, object]:
    while len(load.stats) < WARM_UP_OUTPUT_COUNT:
        if node.poll() is not None:
            sys.exit(f"depth_node exited with status {node.returncode}")
        load.send_frame()
    first_stats_index, first_age_index, start_time = len(load.stats), len(load.ages_ms), time.monotonic()
    memory_mb, start_cpu_s = [], sum(node.cpu_times()[:2])
    for index in range(frame_count):
        load.send_frame()
        if index % max(frame_count // MEMORY_SAMPLE_COUNT, 1) == 0:
            memory_mb.append(node.memory_info().rss / 1e6)
    duration_s, cpu_s = time.monotonic() - start_time, sum(node.cpu_times()[:2]) - start_cpu_s
    stats, ages_ms = load.stats[first_stats_index:], load.ages_ms[first_age_index:]

    key_frame_ms = [message.inference_ms for message in stats if message.key_frame]
    stage_ms = {stage: np.mean([getattr(message, stage) for message in stats]) for stage in STAGES}
    early_memory_mb, *_, late_memory_mb = map(np.median, np.array_split(memory_mb, 10))
    metrics = {
        "input_hz": frame_count / duration_s,
        "output_hz": len(stats) / duration_s,
        "output_period_ms": 1000 * duration_s / len(stats),
        "key_frame_percent": 100 * len(key_frame_ms) / len(stats),
        "key_frame_inference_ms": np.median(key_frame_ms),
        **stage_ms,
        "stage_sum_ms": sum(stage_ms.values()),
        "cpu_ms": 1000 * cpu_s / len(stats),
        "age_median_ms": np.median(ages_ms),
        "age_p95_ms": np.percentile(ages_ms, 95),
        "memory_mb": late_memory_mb,
        "memory_growth_percent": 100 * (late_memory_mb / early_memory_mb - 1),
    }
    counts = {name: getattr(stats[-1], name) - getattr(stats[0], name) for name in ("dropped", "rejected", "lost")}
    return {"backend": stats[-1].backend, **{name: round(float(value), 2) for name, value in metrics.items()}, **counts}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("video", type=Path, nargs="?", help="a bag or a calibrated scene (default: the demo clip)")
    add("--frames", type=int, default=900)
    add("--rate", type=float, default=30, help="frames per second")
    add("--size", default="640x480")
    add("--jpeg", action="store_true", help="publish CompressedImage")
    add("--cameras", type=int, default=1, help="the number of cameras in the node's process")
    add("--latency", type=float, metavar="MS", help="replace the network by a backend with this fixed latency")
    add("--all-outputs", action="store_true", help="subscribe to every output (default: depth only)")
    add("--outputs", nargs="+", default=[], choices=TOPIC_TYPES, help="subscribe to these and to depth")
    add("--profile", action="store_true", help="give the camera the shipped Fast DDS profile")
    add("--best-effort", action="store_true", help="publish as a best-effort camera")
    add("-p", dest="parameters", action="append", default=[], metavar="NAME:=VALUE")
    return parser.parse_args()


def start_node(load: LoadGenerator, options: argparse.Namespace) -> psutil.Popen:
    command = [f"{get_package_prefix('static_ros')}/lib/static_ros/depth_node"]
    if options.latency is not None:
        command = [sys.executable, str(Path(__file__).with_name("fixed_latency_node.py"))]
    command += [word for name in load.camera_names for word in ("--camera", name)]
    command += ["--ros-args", "-r", f"__ns:={load.get_namespace()}"]
    command += [word for parameter in options.parameters for word in ("-p", parameter)]
    return psutil.Popen(command, stdout=subprocess.DEVNULL, env={**os.environ, "LATENCY_MS": str(options.latency)})


def main() -> None:
    options = parse_arguments()
    os.environ.setdefault("ROS_AUTOMATIC_DISCOVERY_RANGE", "LOCALHOST")
    if options.profile:
        use_large_image_profile()
    rclpy.init(args=[])
    load = LoadGenerator(options)
    node, finished = start_node(load, options), rclpy.Future()
    spin_thread = threading.Thread(target=rclpy.spin_until_future_complete, args=(load, finished))
    spin_thread.start()
    try:
        print(json.dumps(measure_node(load, node, options.frames), indent=1))
    finally:
        finished.set_result(None)
        spin_thread.join()
        if node.poll() is None:
            node.send_signal(signal.SIGINT)
            node.wait()
        load.destroy_node()


if __name__ == "__main__":
    main()
