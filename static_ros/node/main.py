"""Starts and stops the package's executables."""

import ctypes
import os
import signal
import sys
from pkgutil import resolve_name

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.logging import get_logger
from rclpy.signals import SignalHandlerOptions

from static_ros.errors import StaticRosError
from static_ros.node.launch_config import format_error
from static_ros.node.transport import use_large_image_profile

NODE_FACTORIES = {"depth_node": "cameras:create_depth_nodes", "player": "player:Player", "viewer": "viewer:Viewer"}
# With the default of 5 ms, the estimate thread can wait that long for the GIL after every native call.
GIL_SWITCH_INTERVAL_S = 0.001
SIGNAL_POLL_PERIOD_S = 0.2
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # glibc's malloc.h


def main(executable: str) -> int:
    # rclpy's handlers would shut the context down while a worker thread still publishes.
    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, frame: signals.append(number))
    use_large_image_profile()
    _configure_allocator()
    sys.setswitchinterval(GIL_SWITCH_INTERVAL_S)
    try:
        rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
        created = resolve_name(f"static_ros.node.{NODE_FACTORIES[executable]}")()
        nodes, executor = created if isinstance(created, list) else [created], SingleThreadedExecutor()
        for node in nodes:
            executor.add_node(node)
        while not signals:
            try:
                executor.spin_once(SIGNAL_POLL_PERIOD_S)
            except rclpy_implementation.RCLError as error:  # such as an invalid lifecycle transition
                get_logger(executable).error(str(error))
    except ModuleNotFoundError as error:
        get_logger(executable).fatal(f"{error} in {sys.executable}. In the static_ros checkout, run: pip install .")
        return 1
    except StaticRosError as error:
        get_logger(executable).fatal(format_error(error))
        return 1
    except RuntimeError as error:  # rclpy's, for bad arguments and overrides
        get_logger(executable).fatal(str(error))
        return 1
    for node in nodes:
        node.destroy_node()
    rclpy.shutdown()
    sys.stdout.flush()
    os._exit(0)  # A normal exit would wait for a running compilation, or crash in it.


def _configure_allocator() -> None:
    """Keep glibc from returning image-sized blocks to the kernel: page faults cost ten times a copy."""
    if sys.platform == "linux":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(M_TRIM_THRESHOLD, 64 << 20)
