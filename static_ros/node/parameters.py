"""A pydantic model as a node's ROS parameters."""

import sys
from collections.abc import Collection
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo
from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor
from rclpy.node import Node

from static_ros.errors import InputError
from static_ros.node.descriptions import PARAMETERS
from static_ros.node.launch_config import LAUNCH_PREFIX, find_close_matches
from static_ros.node.parameter_files import validate_parameter_namespace
from static_ros.node.settings import AUTO

Model = TypeVar("Model", bound=BaseModel)


def declare_parameters(node: Node, model: type[Model], sibling_names: Collection[str] = ()) -> Model:
    """Declare each field. The node must be constructed with `automatically_declare_parameters_from_overrides`."""
    overrides = {name: node.get_parameter(name).value for name in node.get_parameters_by_prefix("")}
    validate_parameter_namespace(sys.argv, node, model.model_fields, overrides, sibling_names)
    for name in overrides:
        if name.removeprefix(LAUNCH_PREFIX) in model.model_fields:
            node.undeclare_parameter(name)
    for name in [name for name in overrides if name.startswith(LAUNCH_PREFIX)]:
        overrides[name.removeprefix(LAUNCH_PREFIX)] = overrides.pop(name)
    for name in overrides.keys() - model.model_fields.keys():
        # A wildcard file also holds other nodes' parameters, so only probable misspellings are reported.
        for match in find_close_matches(name, model.model_fields):
            node.get_logger().warning(f"There is no parameter {name}, so it has no effect. Did you mean {match}?")
    settings = validate_settings(model, overrides)
    for name, field in model.model_fields.items():
        value = getattr(settings, name)
        node.declare_parameter(
            name, AUTO if value is None else value, _make_descriptor(name, field), ignore_override=True
        )
    return settings


def validate_settings(model: type[Model], values: dict[str, Any]) -> Model:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        reasons = [
            "".join(f"{name} cannot be {detail['input']!r}: " for name in detail["loc"])
            + detail["msg"].removeprefix("Value error, ")
            for detail in error.errors()
        ]
        raise InputError("; ".join(reasons)) from error


def _make_descriptor(name: str, field: FieldInfo) -> ParameterDescriptor:
    # The model checks types, because ROS would refuse 70 for 70.0.
    descriptor = ParameterDescriptor(description=field.description or PARAMETERS[name], dynamic_typing=True)
    if field.metadata:
        low, high = field.metadata[0].ge, field.metadata[1].le
        if field.annotation is int:
            descriptor.integer_range = [IntegerRange(from_value=low, to_value=high, step=1)]
        else:
            descriptor.floating_point_range = [FloatingPointRange(from_value=float(low), to_value=float(high))]
    return descriptor
