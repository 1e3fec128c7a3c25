"""Starts depth_node and, on request, a player for a bag or the demo clip, and RViz."""

import sys
from pathlib import Path

from launch.actions import DeclareLaunchArgument, EmitEvent, GroupAction, OpaqueFunction
from launch.events.process import ShutdownProcess
from launch.logging import get_logger
from launch_ros.actions import Node

from launch import LaunchContext, LaunchDescription
from static_ros.node.launch_config import ARGUMENTS, plan_processes, select_arguments


def create_nodes(context: LaunchContext) -> list[Node]:
    is_top_level = Path(__file__).name in (Path(argument).name for argument in sys.argv)
    arguments = select_arguments(context.launch_configurations, is_top_level, get_logger("static_ros").warning)
    nodes: list[Node] = []

    def stop_own_processes(_event: object, context: LaunchContext) -> EmitEvent | None:
        """Never shut the launch down: a robot's file may have included this one. An idle launch ends by itself."""
        return None if context.is_shutdown else EmitEvent(event=ShutdownProcess(process_matcher=nodes.__contains__))

    for process in plan_processes(arguments):
        is_required = process["executable"] != "viewer" and not process.get("respawn")
        nodes.append(
            Node(package="static_ros", output="screen", on_exit=stop_own_processes if is_required else None, **process)
        )
    return nodes


def generate_launch_description() -> LaunchDescription:
    declarations = [DeclareLaunchArgument(name, default_value="", description=text) for name, text in ARGUMENTS.items()]
    # The declarations serve --show-args. The group keeps their empty defaults out of a parent file's scope.
    return LaunchDescription([GroupAction(declarations), OpaqueFunction(function=create_nodes)])
