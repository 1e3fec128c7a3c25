"""`static-ros check`: builds, validates and times each backend on this machine."""

import platform
import time
from collections.abc import Callable, Iterator
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import NamedTuple

import numpy as np

from static_ros.camera import Size
from static_ros.evaluation.bench.timing import Table
from static_ros.runtime.backend import Progress, describe_error
from static_ros.runtime.cuda import Gpu, has_gpu
from static_ros.runtime.factory import BackendFactory
from static_ros.runtime.graph import GraphSource
from static_ros.runtime.openvino_backend import get_core
from static_ros.runtime.reference import TOLERANCES, GoldenOutputs
from static_ros.runtime.selection import is_backend_failure
from static_ros.runtime.session import SessionBackend
from static_ros.runtime.tensorrt_backend import TensorRtFactory
from static_ros.runtime.tensorrt_builder import import_tensorrt

MAX_TIMED_STEP_COUNT = 200
MAX_TIMING_DURATION_S = 2.0
PACKAGES = ("static_ros", "openvino", "torch", "onnx", "cuda-bindings", "numpy")
JETSON_RELEASE_FILE = Path("/etc/nv_tegra_release")


class BackendReport(NamedTuple):
    factory: BackendFactory
    error: str | None
    max_difference: float = np.nan
    median_step_s: float = np.nan
    open_s: float = np.nan


def check_backends(
    factories: list[BackendFactory], source: GraphSource, size: Size, all_variants: bool, progress: Progress
) -> Iterator[BackendReport]:
    """Unless `all_variants`, a TensorRT variant is skipped once an engine of its precision has passed."""
    passed = set()
    for factory in factories:
        key = factory.backend, factory.precision
        if isinstance(factory, TensorRtFactory) and key in passed and not all_variants:
            continue
        try:
            report = _check_backend(factory, source, size, progress)
            passed.add(key)
        except Exception as error:
            if not is_backend_failure(error):
                raise
            report = BackendReport(factory, describe_error(error))
        yield report


def _check_backend(factory: BackendFactory, source: GraphSource, size: Size, progress: Progress) -> BackendReport:
    graph = source.get_graph(size, progress)
    start_time = time.perf_counter()
    session = factory.open_session(source, size, progress)
    open_s = time.perf_counter() - start_time
    # A cached validation may predate a change of the driver, so it is repeated.
    differences = graph.validate_session(session, factory.precision)
    backend, durations_s = SessionBackend(session), list[float]()
    frame = [values[-1] for values in GoldenOutputs.load(graph.reference).inputs.values()]
    while len(durations_s) < MAX_TIMED_STEP_COUNT and sum(durations_s) < MAX_TIMING_DURATION_S:
        start_time = time.perf_counter()
        backend.step(*frame)
        durations_s.append(time.perf_counter() - start_time)
    return BackendReport(factory, None, max(differences.values()), float(np.median(durations_s)), open_s)


def tabulate_reports(title: str, reports: list[BackendReport]) -> Table:
    rows = []
    for report in reports:
        limit = str(TOLERANCES[report.factory.precision])
        if report.error:
            rows.append([report.factory.name, f"FAILED: {report.error}", "", limit, "", ""])
        else:
            measures = (
                f"{report.max_difference:.4f}",
                limit,
                f"{1000 * report.median_step_s:.2f}",
                f"{report.open_s:.1f}",
            )
            rows.append([report.factory.name, "passed", *measures])
    return Table(title, ["Backend", "Result", "Difference", "Limit", "Step, ms", "Build and load, s"], rows)


def tabulate_versions() -> Table:
    rows = [
        ["System", platform.platform()],
        ["CPU", _query(lambda: get_core().get_property("CPU", "FULL_DEVICE_NAME").strip())],
        ["GPU", _query(lambda: Gpu().describe()) if has_gpu() else "none"],
        ["TensorRT", _query(lambda: f"{import_tensorrt().__name__} {import_tensorrt().__version__}")],
        ["Python", platform.python_version()],
    ]
    if JETSON_RELEASE_FILE.exists():
        rows.append(["Jetson Linux", JETSON_RELEASE_FILE.read_text().partition("\n")[0].lstrip("# ")])
    for package in PACKAGES:
        try:
            rows.append([package, version(package)])
        except PackageNotFoundError:
            rows.append([package, "not installed"])
    return Table("Versions", ["Component", "Version"], rows)


def _query(get_value: Callable[[], str]) -> str:
    """A broken library is what the report is for, so its error takes the place of the value."""
    try:
        return get_value()
    except Exception as error:
        return describe_error(error)
