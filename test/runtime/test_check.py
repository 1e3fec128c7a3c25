import pytest

from static_ros.cli.main import main
from static_ros.evaluation.bench import backend_check
from static_ros.runtime.openvino_backend import OpenVinoSession, import_openvino


@pytest.fixture
def run_check(tiny_weights, capsys, monkeypatch):
    """Returns the exit status, and each table row's other cells by its first."""
    monkeypatch.setattr(backend_check, "MAX_TIMED_STEP_COUNT", 2)

    def run(*flags):
        status = main(["check", "--model", str(tiny_weights), "--precision", "fp32", *flags])
        rows = [line[2:-2].split(" | ") for line in capsys.readouterr().out.splitlines() if line.startswith("|")]
        return status, {row[0]: row[1:] for row in rows}

    return run


def test_each_backend_is_validated_and_timed(run_check):
    status, rows = run_check()
    assert status == 0 and import_openvino().__version__.startswith(rows["openvino"][0])
    for name in ("openvino-fp32", "torch-cpu-fp32"):
        result, difference, limit, step_ms, _ = rows[name]
        assert result == "passed" and float(difference) <= float(limit) and float(step_ms) > 0


def test_a_backend_that_breaks_after_its_cached_validation_fails(run_check, monkeypatch):
    assert run_check("--backend", "openvino")[0] == 0
    finish_run = OpenVinoSession.finish_run
    monkeypatch.setattr(OpenVinoSession, "finish_run", lambda self: (finish_run(self), self.arrays["normals"].fill(0)))
    status, rows = run_check("--backend", "openvino")
    assert status == 1 and rows["openvino-fp32"][0].startswith("FAILED: its normal map differs")
