import os
import signal
import subprocess
import sys

import psutil
import pytest

from static_ros.errors import InputError
from static_ros.model.checkpoint import resolve_model_path
from static_ros.runtime.backend import BackendError, UnavailableError
from static_ros.runtime.subprocess_runner import run_in_subprocess

WAITING_PARENT = """
from static_ros.runtime.subprocess_runner import run_in_subprocess
run_in_subprocess(exec, "import time; print('started', flush=True); time.sleep(600)")
"""


def test_a_static_ros_error_is_reraised():
    with pytest.raises(InputError, match="missing"):
        run_in_subprocess(resolve_model_path, "missing")


def test_the_result_is_returned_although_native_code_writes_to_stdout():
    assert run_in_subprocess(os.write, 1, b"log line") == 8


def test_a_crash_is_a_backend_error():
    with pytest.raises(BackendError, match="its log above says why"):
        run_in_subprocess(int, "no number")
    with pytest.raises(UnavailableError, match="was killed"):
        run_in_subprocess(signal.raise_signal, signal.SIGKILL)


def test_a_users_file_in_the_working_directory_shadows_no_module(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [directory for directory in sys.path if directory])
    (tmp_path / "numpy.py").write_text("raise SystemExit(1)")
    run_in_subprocess(os.mkdir, tmp_path / "made")
    assert (tmp_path / "made").is_dir()


def test_the_subprocess_exits_with_its_parent():
    with subprocess.Popen([sys.executable, "-c", WAITING_PARENT], stderr=subprocess.PIPE, text=True) as parent:
        assert parent.stderr.readline() == "started\n"
        assert len(psutil.Process(parent.pid).children()) == 1
        parent.kill()
        assert parent.communicate(timeout=60) == (None, "")  # The child holds this pipe open for as long as it lives.
