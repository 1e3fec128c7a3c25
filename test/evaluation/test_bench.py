"""That the benchmark measures what it says. Nothing here asserts a speed."""

import io
import itertools
from contextlib import redirect_stdout

import numpy as np
import pytest
import torch

from static_ros.cli.main import main
from static_ros.evaluation.bench import baseline, baseline_network, clips, interfaces, suites, timing
from static_ros.evaluation.bench.timing import FrameTiming, FrameTimings
from static_ros.geometry.point_cloud import transform_points
from static_ros.runtime import sources

FRAME_SIZE = (128, 96)


def run_command_in_process(_module, *arguments):
    with redirect_stdout(io.StringIO()):
        assert main(arguments) == 0


@pytest.fixture
def bench(monkeypatch, capsys, tiny_weights):
    """Runs one suite, and returns the cells of its rows."""
    monkeypatch.setattr(suites, "FRAME_SIZES", [FRAME_SIZE])
    monkeypatch.setattr(suites, "SIZE_SETTINGS", [1.0])
    monkeypatch.setattr(interfaces, "run_python", run_command_in_process)
    monkeypatch.setattr(sources, "run_in_subprocess", lambda function, *arguments: function(*arguments))
    flags = ["--model", str(tiny_weights), "--backend", "openvino", "--precision", "fp32", "--frames", "3"]

    def run(suite, *more):
        assert main(["bench", *map(str, more), "--only", suite, *flags]) == 0
        return [line.strip("| ").split(" | ") for line in capsys.readouterr().out.strip().splitlines()[4:]]

    return run


def test_cases_are_interleaved_and_their_warm_ups_are_not_timed(monkeypatch):
    monkeypatch.setattr(timing, "FRAMES_PER_ROUND", 2)
    calls, seconds = [], itertools.chain([9, 1, 2], [9, 3])
    ours, slow_baseline = (
        lambda: calls.append("a") or FrameTiming(next(seconds)),
        lambda: calls.append("b") or FrameTiming(5),
    )
    timings = timing.time_interleaved({"a": ours}, 3, {"b": slow_baseline})
    assert "".join(calls) == "aaabbaabb"
    assert (timings["a"].totals, timings["b"].totals) == ([1, 2, 3], [5, 5])


def test_the_mean_counts_key_frames_where_a_median_would_not():
    assert FrameTimings([FrameTiming(0.040), *[FrameTiming(0.004, key_frame=False)] * 3]).format_cells() == [
        "25%",
        "13.0",
        "34.6",
    ]


@pytest.mark.parametrize(
    ("suite", "first_cells"),
    [
        ("stages", ["Resizing the frame"]),
        ("node", ["128x96"]),
        ("run", ["128x96"]),
        ("eval", ["128x96"]),
        ("kernels", ["openvino-fp32 at 112x84"]),
        ("sizes", ["1.0", "openvino-fp32 at 112x84"]),
    ],
)
def test_each_suite_prints_its_table(bench, suite, first_cells):
    assert bench(suite)[0][: len(first_cells)] == first_cells


def test_the_sensors_of_the_walk_describe_one_static_scene():
    first, *_, last = itertools.islice(clips.generate_walk(FRAME_SIZE), 31)
    for frame in (first, last):
        x, y, z = transform_points(frame.pose, frame.points).T
        assert np.allclose(z, clips.SCAN_HEIGHT_M)
        assert (np.isclose(x, 5.9) | np.isclose(y, -1.1) | np.isclose(y, 1.6)).all() and np.isclose(x, 5.9).any()


def test_a_start_is_measured_in_its_own_process(bench):
    ((seconds, megabytes),) = bench("start")
    assert float(seconds) > 0 and float(megabytes) > 20


def test_a_recording_is_played(bench, tmp_path):
    scene = interfaces._write_scene(tmp_path / "scene", FRAME_SIZE, 4)
    (row,) = bench("frames", scene, "--no-key-frames")
    assert (row[0], row[2], row[6]) == (str(scene), "100%", "none")
    assert row[3] == row[5]
    assert main(["bench", str(scene / "rgb"), "--hfov", str(clips.WALK_HFOV)]) == 2  # Stills have no frame rate.


def test_the_baseline_is_exported_once_and_compared_at_equal_size(bench, monkeypatch, capsys):
    monkeypatch.setattr(baseline, "DEFAULT_SIZE", (112, 84))
    monkeypatch.setitem(baseline.ENCODER_WIDTHS, "Small", 64)
    assert baseline.open_baseline("Small", (112, 84), "openvino-int8", "int8", 1, print)().total > 0
    assert baseline.open_baseline("Small", (112, 84), "torch-cpu-fp32", "fp32", 1, print)().total > 0
    capsys.readouterr()
    monkeypatch.delattr(baseline_network, "export_baseline")
    ((_, network, _, ours, _, theirs, speedup, *_),) = bench("peers")
    assert network == "openvino-fp32 at 112x84"
    assert float(speedup.removesuffix("x")) == pytest.approx(float(theirs) / float(ours), rel=0.1, abs=0.01)


@pytest.mark.parametrize(("width", "millions"), [(384, 24.8), (768, 97.5)])
def test_the_baseline_has_its_published_number_of_parameters(tiny_config, width, millions):
    encoder = tiny_config.encoder.model_copy(update={"architecture": {"hidden_size": width}})
    variant = baseline.select_variant(tiny_config.model_copy(update={"encoder": encoder}))
    with torch.device("meta"):
        network = baseline_network.BaselineNetwork(baseline.ENCODER_WIDTHS[variant])
    assert sum(each.numel() for each in network.parameters()) / 1e6 == pytest.approx(millions, abs=0.05)
