import csv
import errno
import json
import runpy
import shutil
import signal
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from bag_writing import CAMERA, IMAGE, frame_messages, make_panning_frames, write_bag, write_messages
from fake_estimator import slope, static_ros, use_fake_estimator
from robot_messages import START, drive, render_room_depth

from static_ros.data.recording import bag_frames
from static_ros.evaluation.evaluate import BATCH_FRAMES
from static_ros.evaluation.grading import OBSTACLE_METRICS, select_grade
from static_ros.evaluation.sectors import back_project_reference, compute_bearings, split_beams
from static_ros.io.images import write_png

SHARED = Path(__file__).parents[3] / "shared"
needs_real_files = pytest.mark.skipif(not SHARED.is_dir(), reason="needs real scenes and bags")


@pytest.fixture(autouse=True)
def charts_only_where_read(request, monkeypatch):
    """Drawing them takes longer than all else here."""
    if "report" not in request.node.name:
        monkeypatch.setattr("static_ros.cli.eval.render_report", lambda *_: "")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def bag(tmp_path):
    return write_bag(tmp_path / "bag", make_panning_frames(10))


def read_metrics(out):
    return json.loads((out / "metrics.json").read_text())


def flickering_when_off(rgb, stamp, mode):
    """10% too far when on; right and 30% too far by turns when off."""
    return slope(rgb, stamp, mode) * np.float32(1.1 if mode != "off" else 1 + 0.3 * (round(stamp * 30) % 2))


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_both_modes_are_scored(bag, out, monkeypatch):
    use_fake_estimator(monkeypatch, flickering_when_off)
    assert static_ros("eval", bag, "--out", out) == 0
    on, off = read_metrics(out), read_metrics(out)["temporal_off"]
    assert (on["frames"], on["scored_frames"], on["complete"], on["temporal"]) == (10, 10, True, "carried")
    assert (on["abs_rel"], on["delta1"], on["atc"], on["scale"]) == pytest.approx((0.1, 1, 0, 1.1), abs=0.002)
    assert (off["abs_rel"], off["delta1"], off["near_too_far"]) == pytest.approx((0.15, 0.5, 0.5), abs=0.002)
    assert off["atc"] == pytest.approx((0.3 + 0.3 / 1.3) / 2, abs=0.005)
    rows = list(csv.DictReader((out / "scores.csv").read_text().splitlines()))
    assert [row["atc"] != "" for row in rows] == [False] + [True] * 9  # also across batches


def test_the_report_is_self_contained_and_names_stay_text(tmp_path, out, monkeypatch):
    use_fake_estimator(monkeypatch, flickering_when_off)
    name, topic = '"><marquee>$x^$ {{ 7 * 7 }}', "/<script>alert(1)</script>"
    messages = [(topic + rest[0], *rest[1:]) for rest in frame_messages(make_panning_frames(3))]
    assert static_ros("eval", write_messages(tmp_path / name, messages), "--out", out) == 0
    page = Page(out / "report.html")
    assert not page.tags & {"script", "marquee", "link"}
    assert len(page.sources) == 3 + 4 + 4 + 2 * 4  # charts, the temporal slice, a worst frame, two costmaps
    assert all(source.startswith("data:image/") for source in page.sources)
    assert all(
        part in page.text for part in (name, topic, "image column", f"{read_metrics(out)['temporal_off']['atc']:.4f}")
    )


def test_the_report_without_a_reference_has_consistency_and_speed(tmp_path, out, monkeypatch, capsys):
    use_fake_estimator(monkeypatch)
    bag = write_bag(tmp_path / "bag", [replace(frame, depth=None) for frame in make_panning_frames(3)])
    assert static_ros("eval", bag, "--out", out, "--at-most", "abs_rel=0.5") == 1
    assert "abs_rel is unknown" in capsys.readouterr().err
    actual = read_metrics(out)
    assert actual["abs_rel"] is None
    assert actual["atc"] < 0.005 and actual["latency_ms"] > 0
    assert "accuracy is unknown" in Page(out / "report.html").text


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        (["--at-most", "abs_rel=0.11", "--at-least", "delta1=0.9"], 0),
        (["--at-most", "abs_rel=0.09", "--at-least", "delta1=0.9"], 1),
        (["--at-least", "scale=1.2"], 1),
    ],
)
def test_thresholds_set_the_exit_code(bag, out, monkeypatch, flags, code):
    use_fake_estimator(monkeypatch, flickering_when_off)
    assert static_ros("eval", bag, "--out", out, "--frame-step", 5, *flags) == code
    assert read_metrics(out)["frames"] == 2


def write_corrupt_bag(path, error, count=10):
    """Only its first frame is sound."""
    frames = make_panning_frames(count)
    for index, frame in enumerate(frames[1:], 1):
        frames[index] = replace(frame, depth={"empty": 0 * frame.depth, "silent": None}.get(error, frame.depth))
    messages = list(frame_messages(frames))
    for topic, message, _ in messages[3:]:
        if topic == IMAGE and error == "malformed":
            message.data = message.data[:-100]
    return write_messages(path, messages)


@pytest.mark.parametrize(
    ("error", "count", "text"),
    [
        ("malformed", 10, "9 malformed"),
        ("blind", 10, "9 blind"),
        ("empty", 10, "9 unscored"),
        ("silent", 18, "10 unscored"),
    ],
)
def test_a_threshold_does_not_pass_on_the_few_frames_that_are_left(
    tmp_path, out, monkeypatch, capsys, error, count, text
):
    calls = use_fake_estimator(
        monkeypatch, lambda *call: slope(*call) * (np.nan if error == "blind" and call[1] > calls[0].stamp else 1)
    )
    command = (
        "eval",
        write_corrupt_bag(tmp_path / "bag", error, count),
        "--out",
        out,
        "--overwrite",
        "--temporal",
        "off",
    )
    assert static_ros(*command, "--at-most", "abs_rel=0.1") == 1
    assert text in capsys.readouterr().err
    assert read_metrics(out)["abs_rel"] < 0.01 and read_metrics(out)["verdict"][0].startswith("No verdict")
    allowed = ["latency_ms=1e6"] if error == "silent" else ["abs_rel=0.1", "--at-most", "left_out=0.9"]
    assert static_ros(*command, "--at-most", *allowed) == 0


def test_an_input_without_a_reference_does_not_hide_behind_one_with(bag, tmp_path, out, monkeypatch):
    use_fake_estimator(monkeypatch)
    bare = write_bag(tmp_path / "bare", [replace(frame, depth=None) for frame in make_panning_frames(2)])
    assert static_ros("eval", bag, bare, "--out", out, "--at-most", "abs_rel=0.1") == 1
    assert read_metrics(out)["left_out_frames"] == {"malformed": 0, "blind": 0, "unscored": 2}


def test_names_are_not_formulas_in_the_table(tmp_path, out, monkeypatch):
    use_fake_estimator(monkeypatch)
    assert static_ros("eval", write_bag(tmp_path / "=1+1", make_panning_frames(1)), "--out", out) == 0
    assert next(csv.DictReader((out / "scores.csv").read_text().splitlines()))["input"] == "'=1+1"


def test_a_full_disk_is_named_and_leaves_no_partial_file(bag, out, monkeypatch, capsys):
    def fill_up(path, content):
        with path.open("wb") as file:
            file.write(content[:10])
        raise OSError(errno.ENOSPC, "No space left on device")

    use_fake_estimator(monkeypatch)
    write_bytes = Path.write_bytes
    monkeypatch.setattr(
        Path, "write_bytes", lambda *call: (fill_up if call[0].suffix == ".json" else write_bytes)(*call)
    )
    assert static_ros("eval", bag, "--out", out, "--frame-step", 10) == 2
    printed = capsys.readouterr()
    assert "metrics.json: the disk is full" in printed.err and "abs_rel" in printed.out
    assert not (out / "metrics.json").exists()


def test_the_report_of_a_robot_with_only_a_scan_says_what_each_sensor_added(tmp_path, out, monkeypatch):
    def depth_of(_rgb, stamp, _mode):
        call = calls[-1]
        scale = 1.02 if call.points is not None else 1.1 if call.pose is not None else 1.2 if call.mount.height else 1.4
        return render_room_depth(stamp - START) * np.float32(scale)

    calls = use_fake_estimator(monkeypatch, depth_of)
    bag = write_messages(tmp_path / "bag", drive(7))
    assert static_ros("eval", bag, "--out", out, "--near", 5, "--at-most", "obstacles_missed=0") == 0
    actual = read_metrics(out)
    assert (actual["frames"], actual["scored_frames"], actual["inputs"][0]["topics"]["reference"]) == (7, 3, "/scan")
    errors = {sensor: scores["abs_rel"] for sensor, scores in actual["by_sensor"].items()}
    assert errors == pytest.approx({"camera": 0.4, "mount": 0.2, "ranges": 0.02, "odometry": 0.1}, abs=0.003)
    assert actual["by_sensor"]["camera"]["near_too_far"] == 1 and actual["mount"]["height"] == pytest.approx(0.6)
    text = Page(out / "report.html").text
    assert "lidar alone" in text and actual["cells_missed"] is None
    assert text.index("No verdict: too few samples") < text.index("with the camera alone") < text.index("All metrics")
    assert "its beams are split" in text


@pytest.mark.parametrize(
    ("flags", "passes"),
    [([], 6), (["--no-sensor-comparison"], 2), (["--scan-topic", "none", "--odom-frame", "", "--temporal", "off"], 2)],
)
def test_no_pass_is_run_that_another_would_repeat(tmp_path, out, monkeypatch, flags, passes):
    calls = use_fake_estimator(monkeypatch)
    assert static_ros("eval", write_messages(tmp_path / "bag", drive(1)), "--out", out, *flags) == 0
    assert len({call.model for call in calls}) == 1
    assert len(calls) == passes and read_metrics(out)["scored_frames"] == 1


def test_no_scored_beam_sets_the_scale(tmp_path, out, monkeypatch):
    calls, bag = use_fake_estimator(monkeypatch), write_messages(tmp_path / "bag", drive(1))
    assert static_ros("eval", bag, "--out", out) == 0
    frame = split_beams(next(bag_frames(bag)))
    scored = compute_bearings(back_project_reference(frame, np.flatnonzero(frame.depth)), frame)
    assert np.abs(scored[:, None] - compute_bearings(calls[0].points, frame)).min() > 1
    assert sum(band["pixels"] for band in read_metrics(out)["by_distance"]) == len(scored) > 15


@pytest.mark.parametrize(
    ("changes", "counts", "expected_grade"),
    [
        ({}, {}, "good"),
        ({"obstacles_missed": 0.1}, {}, "usable"),
        ({"abs_rel": 0.4}, {}, "bad"),
        ({"abs_rel": 0.4}, {"reference_points": 4}, "none"),
        ({"scored_frames": 2}, {}, "none"),
        ({"obstacles_missed": 1.0}, {"obstacles_missed": 4}, "none"),
    ],
)
def test_a_grade_needs_enough_samples(changes, counts, expected_grade):
    summary = dict.fromkeys(("abs_rel", "left_out", *OBSTACLE_METRICS), 0.01) | {"scored_frames": 50}
    counts = dict.fromkeys(("reference_points", *OBSTACLE_METRICS), 1000) | counts
    summary |= {"protocol": {"align": "none"}, "sample_counts": counts}
    assert select_grade(summary | changes).name == expected_grade


def test_a_misspelt_threshold_is_rejected_before_the_run(bag, out):
    with pytest.raises(SystemExit, match="2"):
        static_ros("eval", bag, "--out", out, "--at-most", "absrel=0.1")


def test_max_depth_leaves_out_the_reference_and_clamps_the_prediction(bag, out, monkeypatch):
    use_fake_estimator(monkeypatch, lambda rgb, *_: np.full(rgb.shape[:2], np.inf, np.float32))
    assert static_ros("eval", bag, "--out", out, "--max-depth", 2, "--frame-step", 10) == 0
    true = np.linspace(4, 1, 120)[np.linspace(4, 1, 120) < 2]
    assert read_metrics(out)["abs_rel"] == pytest.approx(np.mean(2 / true - 1), abs=0.001)


def test_the_sintel_protocol_mirrors_and_aligns(bag, out, monkeypatch):
    calls = use_fake_estimator(monkeypatch, flickering_when_off)
    assert static_ros("eval", bag, "--out", out, "--protocol", "sintel", "--frame-step", 10) == 0
    assert np.array_equal(calls[1].rgb, calls[0].rgb[:, ::-1])
    assert (read_metrics(out)["abs_rel"], read_metrics(out)["scale"]) == pytest.approx((0, 1.1), abs=0.001)


def test_inputs_and_the_two_sides_of_a_gap_are_not_compared(tmp_path, out, monkeypatch):
    use_fake_estimator(monkeypatch)
    frames = make_panning_frames(12)
    bags = write_bag(tmp_path / "a", frames[:3] + frames[8:10]), write_bag(tmp_path / "b", frames[10:])
    assert static_ros("eval", *bags, "--out", out) == 0
    rows = list(csv.DictReader((out / "scores.csv").read_text().splitlines()))
    assert [row["atc"] != "" for row in rows] == [False, True, True, False, True, False, True]
    assert [(each["name"], each["frames"]) for each in read_metrics(out)["inputs"]] == [("a", 5), ("b", 2)]
    assert static_ros("eval", *bags, "--out", out) == 2


def test_an_interrupted_evaluation_reports_what_it_finished(bag, out, monkeypatch):
    def interrupt(*arguments):
        if len(calls) == 3:
            signal.raise_signal(signal.SIGINT)
        return slope(*arguments)

    calls = use_fake_estimator(monkeypatch, interrupt)
    assert static_ros("eval", bag, bag, "--out", out) == 130
    assert [read_metrics(out)[key] for key in ("complete", "frames", "delta1")] == [False, BATCH_FRAMES, 1]


def test_a_corrupt_still_is_named_and_the_report_keeps_those_before_it(tmp_path, out, monkeypatch, capsys):
    calls, scene = use_fake_estimator(monkeypatch), tmp_path / "scene"
    for directory in ("rgb", "depth"):
        (scene / directory).mkdir(parents=True)
    for frame in make_panning_frames(3):
        write_png(scene / f"rgb/{frame.name}.png", frame.rgb)
        write_png(scene / f"depth/{frame.name}.png", (frame.depth * 1000).astype(np.uint16))
    CAMERA.to_yaml(scene / "camera.yaml")
    (scene / "scene.json").write_text('{"fps": null, "depth_units_per_metre": 1000, "max_depth": 10}')
    (scene / "depth/000002.png").write_text("corrupt")
    assert static_ros("eval", scene, "--out", out) == 2
    assert "000002.png is corrupt" in capsys.readouterr().err
    assert [read_metrics(out)[key] for key in ("complete", "frames", "atc", "temporal")] == [False, 2, None, "off"]
    assert {call.mode for call in calls} == {"off"}
    assert "ended early" in Page(out / "report.html").text


@needs_real_files
@pytest.mark.parametrize("name", ["kitti_drive_0013", "tum_fr2_pioneer"])
def test_metrics_agree_with_the_independent_scorer(tmp_path, out, tiny_weights, name):
    scorer = runpy.run_path(str(SHARED / "tools/score.py"))
    scene = tmp_path / name
    shutil.copytree(SHARED / "data/test" / name, scene, ignore=lambda _, names: sorted(names)[5:])
    model = "--model", tiny_weights, "--backend", "torch"
    assert static_ros("run", scene, "--out", out, *model) == static_ros("eval", scene, "--out", out, *model) == 0
    independent_scene, actual_metrics = scorer["Scene"].load(scene), read_metrics(out)
    expected = scorer["accuracy"](independent_scene, out / "depth")
    expected.pop("near_too_far", None)  # theirs counts the floor, within 1 m
    assert {key: actual_metrics[key] for key in expected} == pytest.approx(expected, rel=1e-4)
    assert actual_metrics["atc"] == pytest.approx(scorer["flicker"](independent_scene, out / "depth"), rel=0.02)


@needs_real_files
@pytest.mark.parametrize(
    ("name", "flags", "expected_message"),
    [
        ("fiducials/aruco_images.bag", [], None),
        ("fiducials/aruco_marker.bag", [], None),
        ("fiducials/fiducial_board_611.bag", [], None),
        ("ros-utils/compressedDepth.bag", [], "no colour or mono image topic"),
        ("ros-utils/compressed.bag", [], "--image-topic"),
        ("ros-utils/raw.bag", ["--image-topic", "/spot/camera/hand_color/image"], "no CameraInfo"),
        ("ros-utils/raw.bag", ["--image-topic", "/spot/camera/frontleft/image", "--hfov", 90], "not registered"),
        ("ros_numpy/test.bag", ["--image-topic", "/image", "--hfov", 60], "no frame_id"),
        ("ros_numpy/test.bag", ["--image-topic", "/compressedimage", "--hfov", 60, "--reference-topic", "none"], None),
        ("ros2bag_tools/images", [], "no CameraInfo"),
        ("ros2bag_tools/images", ["--hfov", 60], None),
    ],
)
def test_other_projects_bags_run_or_say_what_they_lack(out, monkeypatch, capsys, name, flags, expected_message):
    use_fake_estimator(monkeypatch)
    assert static_ros("eval", SHARED / "data/bags" / name, "--out", out, *flags) == (2 if expected_message else 0)
    assert expected_message in capsys.readouterr().err if expected_message else read_metrics(out)["frames"] > 0
