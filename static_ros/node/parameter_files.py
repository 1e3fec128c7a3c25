"""Detects a parameter file that is keyed to another namespace, which ROS ignores without a warning."""

from collections.abc import Collection, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml
from rclpy.node import Node

from static_ros.errors import InputError


def validate_parameter_namespace(
    arguments: list[str],
    node: Node,
    parameter_names: Collection[str],
    received: dict[str, Any],
    sibling_names: Collection[str] = (),
) -> None:
    """Reject a file that is intended for a node of this type, but of which this node has `received` no section.

    Sections for `sibling_names` are ignored. A parent launch file may also pass files for unrelated nodes.
    """
    for flag, path in pairwise(arguments):
        if flag != "--params-file":
            continue
        sections = dict(_list_sections(yaml.load(Path(path).read_bytes(), yaml.BaseLoader)))
        sections = {key: names for key, names in sections.items() if key not in sibling_names}
        named = [key for key in sections if key.rpartition("/")[2] == node.get_name()]
        intended = [
            key
            for key, names in sections.items()
            if names and (key in named or len(names & set(parameter_names)) > len(names) / 2)
        ]
        unapplied = [key for key in intended if not any(_is_received(name, received) for name in sections[key])]
        node_name = node.get_fully_qualified_name()
        if unapplied and unapplied == intended and (named or len(sections) == len(intended)):
            raise InputError(
                f"{path} sets parameters for {', '.join(unapplied)}, but this node is {node_name}. Key them /**"
            )
        if named and set(named) <= set(unapplied):
            node.get_logger().warning(f"The parameters for {', '.join(named)} in {path} do not apply to {node_name}")


def _is_received(name: str, received: dict[str, Any]) -> bool:
    return any(received_name == name or received_name.startswith(f"{name}.") for received_name in received)


def _list_sections(content: Any, prefix: str = "") -> Iterator[tuple[str, set[str]]]:
    """Yield each node's key, with nested namespaces joined, and the names of its parameters."""
    for key, value in content.items() if isinstance(content, dict) else ():
        if key == "ros__parameters":
            yield prefix, set(value) - {"use_sim_time"}
        else:
            yield from _list_sections(value, f"{prefix}/{key.strip('/')}")
