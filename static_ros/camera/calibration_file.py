"""Calibration files: ROS's YAML, OpenCV's FileStorage YAML, and a saved `ros2 topic echo` of CameraInfo.

Files are parsed to YAML nodes, which constructs no objects, expands no aliases, and preserves duplicate keys and
token positions.
"""

import os
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from static_ros.errors import InputError, error_context
from static_ros.files import write_atomically

MAX_FILE_BYTES = 256 * 1024
_MAX_NUMBER_COUNT, _MAX_NESTING_DEPTH = 16, 20
# CameraInfo field: (row count, accepted keys). `write_calibration` uses the first key.
_MATRICES = {
    "k": (3, ("camera_matrix", "cameramatrix", "k")),
    "d": (1, ("distortion_coefficients", "distortion_coeffs", "dist_coeffs", "dist_coeff", "distcoeffs", "d")),
    "r": (3, ("rectification_matrix", "r")),
    "p": (3, ("projection_matrix", "p")),
}


def read_calibration(path: Path | str) -> SimpleNamespace:
    """Return an object with the fields of CameraInfo. An omitted image size is 0, as in the message."""
    with error_context(f"calibration file {path}"):
        return _parse_camera_info(_Fields(_read_first_document(path)))


def _parse_camera_info(fields: "_Fields") -> SimpleNamespace:
    matrices = {field_name: fields.get_numbers(*names) for field_name, (_, names) in _MATRICES.items()}
    if not (matrices["k"] or matrices["p"]):
        raise InputError(
            "no camera_matrix. Expected a ROS calibration file with image_width, image_height, camera_matrix, "
            "distortion_model and distortion_coefficients, as the camera_calibration package writes"
        )
    _check_distortion(fields, matrices["d"])
    roi = _Fields(*fields.get_nodes("roi")[:1])
    return SimpleNamespace(
        width=fields.get_integer("image_width", "width"),
        height=fields.get_integer("image_height", "height"),
        distortion_model=_parse_distortion_model(fields, matrices["d"]),
        binning_x=fields.get_integer("binning_x"),
        binning_y=fields.get_integer("binning_y"),
        roi=SimpleNamespace(**{key: roi.get_integer(key) for key in ("x_offset", "y_offset", "width", "height")}),
        **matrices,
    )


def write_calibration(path: Path, info: dict[str, Any]) -> None:
    """Write CameraInfo fields in ROS's format."""
    content = {
        "image_width": info["width"],
        "image_height": info["height"],
        "camera_name": "camera",
        "distortion_model": info["distortion_model"],
    }
    for field_name, (rows, names) in _MATRICES.items():
        content[names[0]] = {"rows": rows, "cols": len(info[field_name]) // rows, "data": info[field_name]}
    write_atomically(path, yaml.safe_dump(content, sort_keys=False, default_flow_style=None))


class _Loader(yaml.BaseLoader):
    def fetch_flow_collection_start(self, token: Any) -> None:
        if self.flow_level >= _MAX_NESTING_DEPTH:  # PyYAML takes seconds to reach Python's recursion limit
            raise RecursionError
        super().fetch_flow_collection_start(token)


def _read_first_document(name: Path | str) -> Node | None:
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (Path.expanduser raises on a name such as ~calib)
    try:
        if not path.is_file():
            raise InputError("no such file")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"larger than the limit of {MAX_FILE_BYTES // 1024} KB")
        text = path.read_bytes().replace(b"%YAML:", b"#YAML:", 1)  # OpenCV's first line is not YAML
        text = text.replace("\N{NO-BREAK SPACE}".encode(), b" ")  # in text that was copied from a web page
        return next(yaml.compose_all(text, _Loader), None)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}") from error
    except RecursionError as error:
        raise InputError("its YAML is nested too deeply") from error
    except yaml.YAMLError as error:
        raise InputError(f"not valid YAML: {error}") from error


class _Fields:
    """A YAML mapping that accepts duplicate keys and synonyms if their values are equal."""

    def __init__(self, node: Node | None = None) -> None:
        pairs = node.value if isinstance(node, MappingNode) else []
        self.pairs = [(key.value.strip().lower(), value) for key, value in pairs if isinstance(key, ScalarNode)]

    def get_nodes(self, *names: str) -> list[Node]:
        # A YAML alias refers to the same node, so duplicates are removed.
        return list(dict.fromkeys(node for key, node in self.pairs if key in names and node.value != ""))

    def get_text(self, *names: str) -> str:
        if not all(isinstance(node, ScalarNode) for node in self.get_nodes(*names)):
            raise InputError(f"{names[0]} must be a single value")
        return _get_unique_value(names[0], [node.value.strip() for node in self.get_nodes(*names)], "")

    def get_integer(self, *names: str) -> int:
        value = _parse_number(names[0], self.get_text(*names) or "0")
        if not (value.is_integer() and value >= 0):
            raise InputError(f"{names[0]} must be a non-negative integer, not {value:g}")
        return int(value)

    def get_numbers(self, *names: str) -> list[float]:
        return _get_unique_value(names[0], [_parse_matrix(names[0], node) for node in self.get_nodes(*names)], [])


def _get_unique_value(name: str, values: list[Any], default: Any) -> Any:
    if differing := [value for value in values if value != values[0]]:
        raise InputError(f"{name} is repeated, as {values[0]} and as {differing[0]}. Delete the incorrect entry")
    return values[0] if values else default


def _parse_matrix(name: str, node: Node) -> list[float]:
    """Parse a flat list, a list of rows, or a mapping of rows, cols and data."""
    if not isinstance(node, MappingNode):
        return _parse_list(name, node)
    fields = _Fields(node)
    rows, columns = fields.get_integer("rows"), fields.get_integer("cols")
    numbers = _get_unique_value(
        name, [_parse_list(name, data, rows * columns) for data in fields.get_nodes("data")], None
    )
    if numbers is None:
        raise InputError(f"{name} needs a list of numbers as its data")
    if rows * columns not in (0, len(numbers)):
        raise InputError(f"{name} has {len(numbers)} numbers, but its rows and cols say {rows}x{columns}")
    return numbers


def _parse_list(name: str, node: Node, expected_count: int = 0) -> list[float]:
    if not isinstance(node, SequenceNode):
        raise InputError(f"{name} needs a list of numbers as its data")
    items: list[Node] = []
    for row in node.value:
        items += row.value if isinstance(row, SequenceNode) else [row]
        if len(items) > 2 * _MAX_NUMBER_COUNT:  # a decimal comma splits one number into two items
            raise InputError(f"{name} has more than {_MAX_NUMBER_COUNT} numbers")
    if not all(isinstance(item, ScalarNode) for item in items):
        raise InputError(f"{name} holds something other than a number")
    texts = [item.value for item in items] if len(items) == expected_count else _join_decimal_commas(items)
    return [_parse_number(name, text) for text in texts]


def _join_decimal_commas(items: list[Node]) -> list[str]:
    """YAML parses [0,25, 1,5] as four items. Join the items that no whitespace separates."""
    groups: list[list[str]] = []
    for before, item in zip([None, *items], items, strict=False):
        if before is None or item.start_mark.index != before.end_mark.index + 1:
            groups.append([])
        groups[-1].append(item.value)
    texts = [item.value for item in items]
    if any("." in text for text in texts) or any(len(group) > 2 for group in groups):
        return texts
    return [".".join(group) for group in groups]


def _parse_number(name: str, text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(f"{name} holds something other than a number: {text[:40]!r}") from None


def _check_distortion(fields: _Fields, coefficients: list[float]) -> None:
    """Coefficients are optional. Reject a misspelled key and coefficients that decimal commas have split."""
    known_keys = (*_MATRICES["d"][1], "distortion_model")
    unknown_keys = (key for key, _ in fields.pairs if key.startswith(("dist", "k1")) and key not in known_keys)
    if not coefficients and (key := next(unknown_keys, None)):
        raise InputError(f"no distortion_coefficients. Is {key} meant to be them?")
    if all(value.is_integer() for value in coefficients) and any(abs(value) > 1 for value in coefficients):
        raise InputError(f"distortion_coefficients read as {coefficients}. Write decimal points, not decimal commas")


def _parse_distortion_model(fields: _Fields, coefficients: list[float]) -> str:
    if model := fields.get_text("distortion_model") or fields.get_text("camera_model"):
        return model
    if fields.get_nodes("fisheye_model"):  # OpenCV's calibration tutorial
        return "equidistant" if fields.get_integer("fisheye_model") else "plumb_bob"
    if len(coefficients) == 4 and any(coefficients):
        raise InputError("four coefficients fit two lens models. Add distortion_model: plumb_bob or equidistant")
    return "plumb_bob"
