"""Measures startup in a subprocess, which includes import time and excludes the benchmark's own memory."""

import json
import os
import subprocess
import sys
import time

import psutil

from static_ros.errors import StaticRosError
from static_ros.estimator import DepthEstimator
from static_ros.evaluation.bench.clips import generate_walk
from static_ros.evaluation.bench.timing import Options, create_estimator_callable


def measure_startup(options: Options, frames: int, **environment: str) -> tuple[float, float]:
    """Seconds from launch to the first depth, and resident megabytes after `frames` more."""
    launched = time.time()
    output = run_python(__name__, json.dumps(options, default=str), str(frames), **environment)
    first_depth, resident = json.loads(output)
    return first_depth - launched, resident / 1e6


def run_python(module: str, *arguments: str, **environment: str) -> str:
    command = [sys.executable, "-m", module, *arguments]
    finished = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    if finished.returncode:
        raise StaticRosError(f"{module} {arguments[0]} failed:\n{finished.stderr}")
    return finished.stdout


def _start(options: Options, frames: int) -> None:
    run_frame = create_estimator_callable(DepthEstimator(**options), generate_walk())
    run_frame()
    first_depth = time.time()
    for _ in range(frames):
        run_frame()
    print(json.dumps([first_depth, psutil.Process().memory_info().rss]))


if __name__ == "__main__":
    _start(json.loads(sys.argv[1]), int(sys.argv[2]))
