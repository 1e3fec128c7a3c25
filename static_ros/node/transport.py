"""The Fast DDS profile that lets images reach best-effort subscribers."""

import os
import shutil
from pathlib import Path

from ament_index_python.packages import get_package_share_path

# If any of these is set, the user has configured the transports.
_USER_VARIABLES = ("FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE", "FASTDDS_BUILTIN_TRANSPORTS")
_SHARED_MEMORY = Path("/dev/shm")
_MIN_FREE_BYTES = 128 << 20  # Docker's default of 64 MB is left to other nodes.
_FAST_DDS_2_DISTRIBUTIONS = ("humble", "iron", "jazzy")


def get_profile_path() -> Path:
    return Path(get_package_share_path("static_ros"), "config", "fastdds.xml")


def get_profile_variable() -> str:
    """Fast DDS 3, which Kilted and later use, renamed the variable. The ROS wheels set no ROS_DISTRO."""
    is_fast_dds_2 = os.environ.get("ROS_DISTRO", "jazzy") in _FAST_DDS_2_DISTRIBUTIONS
    return "FASTRTPS_DEFAULT_PROFILES_FILE" if is_fast_dds_2 else "FASTDDS_DEFAULT_PROFILES_FILE"


def use_large_image_profile() -> None:
    """Call before rclpy.init."""
    default_files = (Path(f"DEFAULT_{name}_PROFILES.xml") for name in ("FASTRTPS", "FASTDDS"))
    is_configured = any(map(os.environ.get, _USER_VARIABLES)) or any(path.exists() for path in default_files)
    # Humble implements this with its own transport, which the profile's UDP transport would bypass.
    is_localhost_only = os.environ.get("ROS_LOCALHOST_ONLY") == "1"
    has_space = _SHARED_MEMORY.is_dir() and shutil.disk_usage(_SHARED_MEMORY).free > _MIN_FREE_BYTES
    if has_space and not is_configured and not is_localhost_only:
        os.environ[get_profile_variable()] = str(get_profile_path())
