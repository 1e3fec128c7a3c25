"""The bag that `static-ros run --bag` writes: the node's topics and TF, and a Foxglove layout for them."""

import json
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from static_ros.io.bags import BagWriter, make_header
from static_ros.io.messages import (
    FRAME_TOPIC_TYPES,
    SCAN_FRAME_SUFFIX,
    TF_TOPIC,
    OutputOptions,
    PlannerInputs,
)

STATS_TOPIC, STATS_TYPE = "depth/stats", "static_ros/msg/DepthStats"
# The fields of msg/DepthStats.msg, which a pip installation lacks.
STATS_DEFINITION = "\n".join(
    f"{field_type} {name}"
    for field_type, names in (
        ("std_msgs/Header", "header"),
        ("string", "backend temporal"),
        ("bool", "key_frame"),
        ("string", "blind scale_source"),
        ("float32", "scale_correction decode_ms sensors_ms preprocess_ms inference_ms publish_ms latency_ms"),
        ("uint64", "received published key_frames dropped rejected lost"),
    )
    for name in names.split()
)
BAG_OPTIONS = OutputOptions(cloud_stride=4)
# Random low mantissa bits do not compress. Each map keeps this many, which is well within its accuracy.
MANTISSA_BITS = {"depth/image": 11, "depth/points": 11, "depth/uncertainty": 5, "depth/normals": 5}


class ResultBag:
    def __init__(self, path: Path, odom_frame: str) -> None:
        self._writer, self._odom_frame = BagWriter(path), odom_frame
        self._stats_class = self._writer.register_type(STATS_TYPE, STATS_DEFINITION)
        self._counts = dict.fromkeys(("received", "published", "key_frames", "rejected"), 0)

    def add(
        self,
        stamp_ns: int,
        frame_id: str,
        optical_to_frame: np.ndarray | None,
        result: Any,
        planner_inputs: PlannerInputs,
        **stats: str,
    ) -> None:
        """Write one DepthResult. `stats` are the fields of DepthStats that describe the estimator."""
        builder, header = self._writer.builder, make_header(stamp_ns, frame_id)
        if result.pose is not None:
            pose = result.pose if optical_to_frame is None else result.pose @ optical_to_frame.T
            transform = builder.make_transform(make_header(stamp_ns, self._odom_frame), frame_id, pose)
            self._writer.write(TF_TOPIC, transform, stamp_ns)
        arguments = [*FRAME_TOPIC_TYPES, TF_TOPIC], result, planner_inputs, header, BAG_OPTIONS, optical_to_frame
        for topic, message in builder.make_frame_messages(*arguments):
            if topic in MANTISSA_BITS:
                _truncate_mantissas(message, MANTISSA_BITS[topic])
            self._writer.write(topic, message, stamp_ns)
        self._writer.write(STATS_TOPIC, self._make_stats(result, header, stats), stamp_ns)

    def close(self) -> None:
        self._writer.close()

    def _make_stats(self, result: Any, header: Any, stats: dict[str, str]) -> Any:
        """The fields that only the live node measures are 0."""
        self._counts["received"] += 1
        self._counts["rejected" if result.blind else "published"] += 1
        self._counts["key_frames"] += bool(result.key_frame)
        values = {
            "header": header,
            "key_frame": bool(result.key_frame),
            "blind": result.blind or "",
            "scale_source": result.scale_source,
            "scale_correction": result.scale_correction,
            "preprocess_ms": 1000 * result.preprocess_s,
            "inference_ms": 1000 * result.inference_s,
            **self._counts,
            **stats,
        }
        names = (field.name for field in fields(self._stats_class) if not field.name.startswith("__"))
        return self._stats_class(**{name: values.get(name, 0) for name in names})


def make_foxglove_layout(frame_id: str) -> str:
    """JSON with the image and the depth at the left, and a 3D view that follows the camera at the right."""
    topics = {
        "/depth/points": {"visible": True, "colorField": "rgb", "colorMode": "rgb", "pointSize": 3},
        "/depth/obstacles": {"visible": True, "colorMode": "flat", "flatColor": "#ff8c00ff", "pointSize": 6},
        "/depth/scan": {"visible": True, "colorMode": "flat", "flatColor": "#ff0033ff", "pointSize": 4},
        "/depth/clearing": {"visible": False, "colorMode": "flat", "flatColor": "#2ecc71ff"},
    }
    panels = {
        "Image!color": {"imageMode": {"imageTopic": "/depth/color"}},
        "Image!depth": {"imageMode": {"imageTopic": "/depth/preview"}},
        "3D!obstacles": {
            "followTf": frame_id + SCAN_FRAME_SUFFIX,
            "followMode": "follow-pose",
            "cameraState": {"distance": 6, "phi": 50, "thetaOffset": 90, "targetOffset": [2, 0, 0]},
            "topics": topics,
        },
    }
    images = {"direction": "column", "first": "Image!color", "second": "Image!depth"}
    layout = {"direction": "row", "first": images, "second": "3D!obstacles", "splitPercentage": 35}
    defaults = {"globalVariables": {}, "userNodes": {}, "playbackConfig": {"speed": 1}}
    return json.dumps({"configById": panels, "layout": layout, **defaults}, indent=2) + "\n"


def _truncate_mantissas(message: Any, bit_count: int) -> None:
    """Round the float32 data of an Image, or the xyz of a coloured cloud, towards zero: depth never reads farther."""
    mask = np.full(4 if hasattr(message, "point_step") else 1, 0xFFFFFFFF << (23 - bit_count) & 0xFFFFFFFF, "<u4")
    mask[3:] = 0xFFFFFFFF
    message.data = (message.data.view("<u4").reshape(-1, len(mask)) & mask).ravel().view(np.uint8)
