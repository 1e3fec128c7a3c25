"""Find a bag's colour, CameraInfo and reference topics, as camera drivers name them."""

import re
from collections.abc import Callable, Iterable

from static_ros.errors import InputError
from static_ros.io.bags import Bag, normalize_topic_name
from static_ros.io.video_packets import VIDEO_TYPES, get_header

IMAGE_TYPES = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage", *VIDEO_TYPES)
CAMERA_INFO, CLOUD = "sensor_msgs/msg/CameraInfo", "sensor_msgs/msg/PointCloud2"
SCAN = "sensor_msgs/msg/LaserScan"
NO_REFERENCE = "none"

# The first topic component that names a stream. The preceding components name the device.
_STREAM = re.compile(
    r"/(colou?r|rgb|left|right|infra\d?|ir|stereo|depth|confidence|disparity|aligned_depth_to_\w+|image\w*|points)"
    r"(_(raw|rect|gray|color|ir|registered))*(/|$)"
    r"|/sensor_\d+/"  # RealSense Viewer: /device_0/sensor_1/Color_0/image/data
)
_TRANSPORT = re.compile(r"/(compressed(Depth)?|ffmpeg|foxglove)$")
_NOT_DEPTH = re.compile(r"confidence|disparity|amplitude|(^|[/_])(ir|infra\d?|infrared)([/_]|$)")


def find_color(bag: Bag, requested: str | None) -> str:
    if requested:
        return _validate_topic(bag, requested, IMAGE_TYPES, "{image_topic}")
    candidates = [topic for topic in list_topics(bag, IMAGE_TYPES) if not _is_depth_topic(bag, topic)]
    candidates = _apply_preferences(candidates, lambda topic: not _is_own_output(bag, topic))
    if not candidates:
        raise InputError(f"{bag.path} has no colour or mono image topic. Its topics:{_format_topics(bag, bag.topics)}")
    if len({_split_topic(topic)[0] for topic in candidates}) == 1:
        candidates = _apply_preferences(
            candidates,
            lambda topic: not re.search("depth|confidence|disparity|preview", _split_topic(topic)[1]),
            lambda topic: not re.match("mono|8UC1", _get_encoding(bag, topic)),
            lambda topic: bool(re.match(r"(/sensor_\d+)?/(rgb|colou?r)", _split_topic(topic)[1])),
            lambda topic: not re.search("right|infra(red_)?2", _split_topic(topic)[1]),
            lambda topic: find_sibling_camera_info(bag, topic) is not None,
            lambda topic: "rect" in _split_topic(topic)[1],
            lambda topic: not _TRANSPORT.search(topic),
        )
    return _get_single_candidate(bag, candidates, "image topics", "{image_topic}")


def find_camera_info(bag: Bag, image: str, requested: str | None) -> str | None:
    if requested:
        return _validate_topic(bag, requested, [CAMERA_INFO], "{camera_info_topic}")
    if sibling := find_sibling_camera_info(bag, image):
        return sibling
    infos = list_topics(bag, [CAMERA_INFO])
    # Another camera's calibration gives a wrong scale, so automatic selection requires an equal frame_id.
    same_frame = [topic for topic in infos if read_frame_id(bag, topic) == read_frame_id(bag, image) != ""]
    if len(same_frame) == 1:
        return same_frame[0]
    if infos:
        raise InputError(
            f"{bag.path} has no CameraInfo beside {image}. It has these:{_format_topics(bag, infos)}",
            "Choose one with {camera_info_topic}, or give {camera} or {hfov}.",
        )
    return None


def find_reference(bag: Bag, image: str, requested: str | None) -> str | None:
    if requested:
        return (
            None
            if requested == NO_REFERENCE
            else _validate_topic(bag, requested, [*IMAGE_TYPES, CLOUD, SCAN], "{reference_topic}")
        )
    depth_images = [
        topic
        for topic in list_topics(bag, IMAGE_TYPES)
        if _is_depth_topic(bag, topic) and not _NOT_DEPTH.search(_split_topic(topic)[1])
    ]
    candidates = [topic for topic in depth_images + list_topics(bag, [CLOUD]) if not _is_own_output(bag, topic)]
    if not candidates:
        return None

    def is_aligned(topic: str) -> bool:
        return read_frame_id(bag, topic) == read_frame_id(bag, image)

    if same_device := [
        topic for topic in candidates if _split_topic(topic)[0] == _split_topic(image)[0] or is_aligned(topic)
    ]:
        candidates = _apply_preferences(
            same_device, depth_images.__contains__, is_aligned, lambda topic: not _TRANSPORT.search(topic)
        )
    return _get_single_candidate(
        bag, candidates, "depth references", "{reference_topic}, which also takes " + NO_REFERENCE
    )


def find_sibling_camera_info(bag: Bag, image: str) -> str | None:
    base = _TRANSPORT.sub("", image)
    realsense_viewer = base.removesuffix("/image/data") + "/info/camera_info"
    names = (f"{base}/camera_info", f"{base.rpartition('/')[0]}/camera_info", realsense_viewer)
    return next((name for name in names if name in list_topics(bag, [CAMERA_INFO])), None)


def read_frame_id(bag: Bag, topic: str) -> str:
    return str(get_header(bag.first(topic).message).frame_id).lstrip("/")


def list_topics(bag: Bag, types: Iterable[str]) -> list[str]:
    return [name for name, topic in sorted(bag.topics.items()) if topic.type in types]


def _split_topic(topic: str) -> tuple[str, str]:
    """Return the device prefix and the lower-case stream suffix."""
    match = _STREAM.search(topic)
    return (topic[: match.start()], topic[match.start() :].lower()) if match else (_TRANSPORT.sub("", topic), "")


def _get_encoding(bag: Bag, topic: str) -> str:
    message = bag.first(topic).message
    return str(message.format if hasattr(message, "format") else message.encoding)


def _is_depth_topic(bag: Bag, topic: str) -> bool:
    encoding = _get_encoding(bag, topic)
    if re.search("16UC1|32FC1|64FC1|compressedDepth", encoding, re.IGNORECASE):
        return True
    return encoding.startswith(("mono16", "png")) and "depth" in _split_topic(topic)[1]


def _is_own_output(bag: Bag, topic: str) -> bool:
    """A bag recorded while depth_node ran must not be scored against that node's depth."""
    namespace = topic.rpartition("/depth/")[0]
    marker_topics = (f"{namespace}/depth/{name}" for name in ("stats", "normals", "normals_image", "mask"))
    return bool(re.search(r"/depth/\w+$", topic)) and any(marker_topic in bag.topics for marker_topic in marker_topics)


def _apply_preferences(candidates: list[str], *preferences: Callable[[str], bool]) -> list[str]:
    for preference in preferences:
        candidates = list(filter(preference, candidates)) or candidates
    return candidates


def _get_single_candidate(bag: Bag, candidates: list[str], description: str, option: str) -> str:
    if len(candidates) > 1:
        raise InputError(
            f"{bag.path} has several {description}:{_format_topics(bag, candidates)}", f"Choose one with {option}."
        )
    return candidates[0]


def _validate_topic(bag: Bag, name: str, types: Iterable[str], option: str) -> str:
    matching = list_topics(bag, types)
    if normalize_topic_name(name) not in matching:
        raise InputError(
            f"{bag.path} has no {name} of a supported type. Supported topics:{_format_topics(bag, matching)}",
            f"Check {option}.",
        )
    return normalize_topic_name(name)


def _format_topics(bag: Bag, topics: Iterable[str]) -> str:
    lines = (f"\n  {name}  ({bag.topics[name].size} x {bag.topics[name].type})" for name in topics)
    return "".join(lines) or " none"
