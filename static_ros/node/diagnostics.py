"""Counts frames, logs errors with throttling, and summarizes both for /diagnostics."""

import re
import statistics
import threading
import time
from typing import Any

from diagnostic_msgs.msg import DiagnosticStatus, KeyValue

from static_ros.camera import Mount

INPUT_TIMEOUT_S = 5.0
LOG_THROTTLE_S = 5.0
COUNTS = ("received", "published", "key_frames", "dropped", "rejected", "lost")


class Diagnostics:
    """Thread-safe."""

    def __init__(self, logger: Any) -> None:
        self.activity = ""
        """What the node does instead of publishing, such as compiling."""
        self._logger = logger
        self._lock = threading.Lock()
        self._counts = dict.fromkeys(COUNTS, 0)
        self._reported_counts = self._counts.copy()
        self._last_report_time = self._last_image_time = time.monotonic()
        self._latencies: list[float] = []
        self._error = self._last_error = ""
        self._warnings: dict[str, str] = {}
        self._values: dict[str, str] = {}
        self._logged_change_keys: dict[str, object] = {}
        self._log_times: dict[str, float] = {}

    @property
    def counts(self) -> dict[str, int]:
        return self._counts.copy()

    @property
    def time_since_last_image_s(self) -> float:
        return time.monotonic() - self._last_image_time

    def restart_timeout(self) -> None:
        self._last_image_time, self._error = time.monotonic(), ""

    def increment_count(self, name: str, frame_count: int = 1) -> None:
        with self._lock:
            self._counts[name] += frame_count

    def record_arrival(self) -> None:
        self._last_image_time = time.monotonic()
        self.increment_count("received")

    def record_success(self, latency_s: float | None = None) -> None:
        """Clear the error state. `latency_s` is None if the frame was not published."""
        with self._lock:
            previous_error, self._error = self._error, ""
            if latency_s is not None:
                self._counts["published"] += 1
                self._latencies.append(latency_s)
        if previous_error and self._should_log("Recovered"):
            self._logger.info("Frames are usable again")

    def record_rejection(self, reason: str) -> None:
        """Set the error state, which lasts until `record_success`."""
        self.increment_count("rejected")
        self._error = f"No depth for a frame: {reason}"
        self._store_warning(self._error)
        if self._should_log(reason):
            self._logger.error(self._error)

    def warn(self, text: str) -> None:
        """Add a warning to the next status."""
        self._store_warning(text)
        if self._should_log(text):
            self._logger.warning(text)

    def set_value(self, name: str, text: str, change_key: object = None) -> None:
        """Set a value of every later status. Log it if `change_key` is not None and has changed."""
        with self._lock:
            self._values[name] = text
        if (
            change_key is not None
            and self._logged_change_keys.get(name) != change_key
            and self._should_log(f"{name} {text}")
        ):
            self._logged_change_keys[name] = change_key
            self._logger.info(f"Using {name}: {text}")

    def make_status(self, name: str, backend: str, fallbacks: list[str]) -> DiagnosticStatus:
        """Rates, latency and warnings are those since the last report."""
        with self._lock:
            now, counts = time.monotonic(), self.counts
            rates = {key: (counts[key] - self._reported_counts[key]) / (now - self._last_report_time) for key in COUNTS}
            latencies, current_values = self._latencies, self._values.copy()
            warning = "; ".join(self._warnings.values())
            self._last_report_time, self._reported_counts, self._latencies, self._warnings = now, counts, [], {}
        values = {
            "input_hz": f"{rates['received']:.1f}",
            "output_hz": f"{rates['published']:.1f}",
            "key_frame_hz": f"{rates['key_frames']:.1f}",
            "latency_ms": f"{1000 * statistics.median(latencies):.1f}" if latencies else "",
            "max_latency_ms": f"{1000 * max(latencies):.1f}" if latencies else "",
            **counts,
            **current_values,
            "backend": backend,
            "fallbacks": "; ".join(fallbacks),
            "last_fault": self._last_error,
        }
        if self._error and self.time_since_last_image_s < INPUT_TIMEOUT_S:
            level, message = DiagnosticStatus.ERROR, self._error
        elif warning:
            level, message = DiagnosticStatus.WARN, warning
        else:
            level, message = DiagnosticStatus.OK, self.activity or "Running"
        pairs = [KeyValue(key=key, value=str(value)) for key, value in values.items()]
        return DiagnosticStatus(level=level, name=name, message=message, hardware_id=backend, values=pairs)

    def _store_warning(self, text: str) -> None:
        with self._lock:
            self._warnings[_remove_numbers(text)] = self._last_error = text

    def _should_log(self, text: str) -> bool:
        message_key, now = _remove_numbers(text), time.monotonic()
        with self._lock:
            self._log_times = {
                key: log_time for key, log_time in self._log_times.items() if now - log_time < LOG_THROTTLE_S
            }
            should_log = message_key not in self._log_times
            self._log_times.setdefault(message_key, now)
        return should_log


def _remove_numbers(text: str) -> str:
    """Messages that differ only in their numbers are throttled together."""
    return re.sub(r"[-+]?\d+", "", text)


def format_mount(mount: Mount) -> str:
    def format_angle(angle: float | None) -> str:
        return "unknown" if angle is None else f"{round(angle, 1) + 0.0} deg"  # The sum turns -0.0 into 0.0.

    height = "unknown" if mount.height is None else f"{mount.height:.2f} m"
    return f"height {height}, pitch {format_angle(mount.pitch)}, roll {format_angle(mount.roll)}"
