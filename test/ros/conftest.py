import os
from importlib.util import find_spec

import pytest

# Before any ROS library loads: the tests stay on this host, and away from a robot's default domain.
os.environ.update(ROS_AUTOMATIC_DISCOVERY_RANGE="LOCALHOST", ROS_DOMAIN_ID=str(1 + os.getpid() % 100))
if os.environ.get("ROS_DISTRO") == "humble":
    os.environ["ROS_LOCALHOST_ONLY"] = "1"
os.environ["ROS_PYTHON_CHECK_FIELDS"] = "1"  # Jazzy then checks message fields as Humble always does.
for name in (
    "ROS_STATIC_PEERS",
    "ROS_DISCOVERY_SERVER",
    "FASTRTPS_DEFAULT_PROFILES_FILE",
    "FASTDDS_DEFAULT_PROFILES_FILE",
):
    os.environ.pop(name, None)

if not (find_spec("rclpy") and find_spec("static_ros.msg")):
    collect_ignore_glob = ["test_*.py"]  # `make test-ros` builds the package, and fails without it.


@pytest.fixture(scope="session")
def ros():
    import rclpy
    from rclpy.signals import SignalHandlerOptions

    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    yield
    rclpy.shutdown()


@pytest.fixture
def harness(ros, tmp_path, tiny_weights):
    from harness import Harness

    with Harness(tmp_path, tiny_weights) as harness:
        yield harness
