"""The processes that depth.launch.py starts. It has no dependencies: `ros2 launch` may run outside the venv."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from static_ros.errors import InputError, StaticRosError
from static_ros.node.descriptions import PARAMETERS

ARGUMENTS = {
    "image": "the camera's image or video topic (default: image)",
    "camera_info": "its CameraInfo topic (default: the image topic's sibling)",
    "cameras": "up to four names, separated by commas; each camera gets a node in the namespace of its name",
    "tf": "the TF topic, on a robot that publishes it in a namespace (default: /tf)",
    "namespace": "the namespace of the node and its outputs",
    "params_file": "a file of the node's parameters; arguments override it",
    "use_sim_time": "true to stamp diagnostics with /clock",
    "respawn": "true to restart the node when it exits",
    "bag": "a bag to play in a loop as the camera",
    "demo": "true to play the demo clip as the camera",
    "rviz": "true to open RViz",
    **PARAMETERS,
}
# An empty value disables these. For every other argument it selects the default.
OPTIONAL_INPUTS = ("floor_frame", "odom_frame", "scan", "lidar")
# rcl ignores an override whose type differs from a parameter file's, so launch arguments are passed with a prefix.
LAUNCH_PREFIX = "launch."
RESPAWN_DELAY_S = 2.0
MAX_CAMERA_COUNT = 4
# With `cameras`, these arguments take one value for all cameras or a comma-separated value for each.
CAMERA_TOPICS = ("image", "camera_info")
CAMERA_PARAMETERS = ("camera_file", "hfov", "frame_id", "image_mask", "camera_height", "camera_pitch", "camera_roll")
_CALIBRATION_PARAMETERS = ("camera_file", "hfov", "trust_calibration", "rectify", "frame_id")
PLAYER_PARAMETERS = ("bag", *CAMERA_TOPICS, *_CALIBRATION_PARAMETERS, *OPTIONAL_INPUTS)
# The player's topics are isolated from those of a running robot.
_PLAYER_REMAPPINGS = [
    (topic, f"player/{topic.lstrip('/')}") for topic in (*CAMERA_TOPICS, "lidar", "/tf", "/tf_static")
]
# The player has already applied the arguments with these names.
_PLAYBACK_OVERRIDES = {
    "camera_file": "",
    "hfov": "0",
    "floor_frame": "base_footprint",
    "odom_frame": "odom",
    "scan": "",
    "lidar": "lidar",
}


def select_arguments(
    configurations: Mapping[str, Any], is_top_level: bool, warn: Callable[[str], None]
) -> dict[str, str]:
    """Return this file's arguments. Unless `is_top_level`, other launch configurations may be a parent file's."""
    for name in configurations.keys() - ARGUMENTS.keys() - {"ros_namespace"}:  # launch_ros sets that
        for match in find_close_matches(name, ARGUMENTS):
            message = f"depth.launch.py has no argument {name}. Did you mean {match}?"
            if is_top_level:
                raise InputError(message)
            warn(message)
    return {name: value for name, value in configurations.items() if name in ARGUMENTS}


def format_error(error: StaticRosError) -> str:
    """Format the error with the options in its hint spelled as parameters and launch arguments."""
    return error.format_message(lambda option: "camera_file" if option == "camera" else option.removesuffix("_topic"))


def find_close_matches(name: str, known_names: Iterable[str]) -> list[str]:
    """Return the known name, if any, of which `name` is a probable misspelling."""
    return get_close_matches(name, known_names, n=1, cutoff=0.8)


def validate_camera_names(names: Sequence[str]) -> None:
    if len(names) > MAX_CAMERA_COUNT:
        raise InputError(f"cameras lists {len(names)} names, but one process serves at most {MAX_CAMERA_COUNT}")
    for name in names:
        if not re.fullmatch(r"[A-Za-z_]\w*(/[A-Za-z_]\w*)*", name, re.ASCII):
            raise InputError(f"the camera name {name!r} is not a relative ROS namespace, such as front")
        if names.count(name) > 1:
            raise InputError(f"cameras lists {name!r} more than once")


def plan_processes(arguments: dict[str, str]) -> list[dict[str, Any]]:
    """Return the keyword arguments of launch_ros's Node for each process. depth_node is first."""
    values = {name: value for name, value in arguments.items() if value or name in OPTIONAL_INPUTS}
    demo, rviz, respawn = (_parse_flag(values, name) for name in ("demo", "rviz", "respawn"))
    sources = ["demo"] * demo + [name for name in ("bag", "cameras") if name in values]
    if len(sources) > 1:
        raise InputError(f"give {sources[0]} or {sources[1]}, not both")
    files = [str(Path(values["params_file"]).expanduser())] if "params_file" in values else []
    if files and not Path(files[0]).is_file():  # launch_ros would only warn, and use the defaults
        raise InputError(f"params_file {files[0]} does not exist")
    clock = {"use_sim_time": _parse_flag(values, "use_sim_time")} if "use_sim_time" in values else {}
    has_player, cameras = demo or "bag" in values, _split_cameras(values)
    remappings = [("/tf", values["tf"]), ("/tf_static", f"{values['tf']}_static")] if "tf" in values else []
    if cameras:
        values = {name: value for name, value in values.items() if name not in CAMERA_PARAMETERS}
    else:
        remappings = _PLAYER_REMAPPINGS if has_player else [*_get_camera_topics(values).items(), *remappings]
    scope = {"namespace": values.get("namespace"), "remappings": remappings}

    def make_process(executable: str, values: dict[str, str], names: Iterable[str]) -> dict[str, Any]:
        overrides = {LAUNCH_PREFIX + name: values[name] for name in names if name in values}
        return {"executable": executable, "parameters": [*files, {**overrides, **clock}], **scope}

    node = make_process("depth_node", values | _PLAYBACK_OVERRIDES if has_player else values, PARAMETERS)
    for name, camera in cameras.items():
        node.setdefault("arguments", []).extend(["--camera", name, *map("=".join, camera.items())])
    if respawn:
        node |= {"respawn": True, "respawn_delay": RESPAWN_DELAY_S}
    processes = [node, make_process("player", values, PLAYER_PARAMETERS)] if has_player else [node]
    if rviz:
        namespace = "/".join(filter(None, [values.get("namespace"), next(iter(cameras), None)])).replace("//", "/")
        processes.append({"executable": "viewer", **scope, "namespace": namespace or None})
    return processes


def _split_cameras(values: dict[str, str]) -> dict[str, dict[str, str]]:
    """Return the topics and parameters of each camera in `values["cameras"]`."""
    names = _split_list(values["cameras"]) if "cameras" in values else []
    validate_camera_names(names)
    cameras: dict[str, dict[str, str]] = {name: {} for name in names}
    for key in (*CAMERA_TOPICS, *CAMERA_PARAMETERS) if names else ():
        items = _split_list(values.get(key, ""))
        if len(items) not in (1, len(names)):
            raise InputError(f"{key} has {len(items)} values, but cameras lists {len(names)} names")
        for camera, item in zip(cameras.values(), items * len(names), strict=False):
            camera.update({key: item} if item else {})
    return {name: camera | _get_camera_topics(camera) for name, camera in cameras.items()}


def _split_list(text: str) -> list[str]:
    """Accept a,b and YAML's [a, b]. Empty items are kept."""
    return [item.strip(" '\"") for item in text.strip().removeprefix("[").removesuffix("]").split(",")]


def _get_camera_topics(values: dict[str, str]) -> dict[str, str]:
    image = values.get("image", "image")
    parent, slash, _ = re.sub(r"/(compressed|ffmpeg|foxglove)$", "", image).rpartition("/")
    return {"image": image, "camera_info": values.get("camera_info", f"{parent}{slash}camera_info")}


def _parse_flag(values: dict[str, str], name: str) -> bool:
    text = values.get(name, "false").lower()
    if text not in ("true", "false", "1", "0"):
        raise InputError(f"{name} must be true or false, not {values[name]!r}")
    return text in ("true", "1")
