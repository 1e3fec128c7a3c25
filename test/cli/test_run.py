import csv
import json
import resource
import signal
import struct
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from bag_writing import CAMERA, COLOR_FRAME, START_NS, frame_messages, make_panning_frames, write_bag, write_messages
from fake_estimator import slope, static_ros, use_fake_estimator
from PIL import Image
from robot_messages import drive
from rosbags.typesys import get_types_from_msg

from static_ros.camera import Camera, Mount, resize_image
from static_ros.errors import InputError
from static_ros.estimator import DepthEstimator
from static_ros.io.bags import Bag
from static_ros.io.clouds import read_points
from static_ros.io.encodings import decode_depth
from static_ros.io.images import list_images, write_png
from static_ros.io.messages import FRAME_TOPIC_TYPES
from static_ros.io.result_bag import STATS_DEFINITION, STATS_TYPE
from static_ros.io.videos import Video, VideoWriter

FRAMES = make_panning_frames(4)


@pytest.fixture
def calls(monkeypatch):
    return use_fake_estimator(monkeypatch)


@pytest.fixture
def images(tmp_path):
    (tmp_path / "images").mkdir()
    for frame, name in zip(FRAMES, ("f1.png", "f2.PNG", "f10.png", "f11.v2.png"), strict=True):
        write_png(tmp_path / "images" / name, frame.rgb)
    return tmp_path / "images"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def list_depth_names(out):
    return sorted(path.stem for path in (out / "depth").iterdir())


def read_index_rows(out):
    return list(csv.DictReader((out / "frames.csv").read_text().splitlines()))


def count_preview_frames(out):
    with closing(Video(out / "preview.mp4")) as video:
        return len(list(video.frames()))


def test_a_directory_gives_the_estimators_own_depth(images, out, tiny_weights):
    flags = "--hfov", 60, "--fps", 30, "--camera-height", 0.6, "--camera-pitch", 8
    assert static_ros("run", images, "--out", out, "--model", tiny_weights, "--backend", "torch", *flags) == 0
    estimator = DepthEstimator(tiny_weights, "torch", mount=Mount(0.6, 8))
    for frame, name in zip(FRAMES, ("f1", "f2", "f10", "f11.v2"), strict=True):
        written = np.load(out / f"depth/{name}.npy")
        assert written.dtype == np.float32
        assert np.array_equal(written, estimator.process(frame.rgb, CAMERA, frame.stamp).depth)
    assert count_preview_frames(out) == 4


def test_unrelated_files_are_left_out(images, out, calls):
    for name in ("notes.txt", "._f1.png", "Thumbs.db", "metadata.yaml"):
        (images / name).write_text("stray")
    (images / "old.png").mkdir()
    assert static_ros("run", images, "--out", out, "--hfov", 60) == 0
    assert list_depth_names(out) == ["f1", "f10", "f11.v2", "f2"]


def test_names_that_are_times_sort_as_times(tmp_path):
    for name in ("10.5", "10.25", "9.75"):
        (tmp_path / f"{name}.png").touch()
    assert [path.stem for path in list_images(tmp_path)] == ["9.75", "10.25", "10.5"]


def test_images_without_a_rate_are_taken_alone(images, out, calls, capsys):
    assert static_ros("run", images, "--out", out, "--hfov", 60, "--temporal", "pair") == 2
    assert "--fps" in capsys.readouterr().err
    assert static_ros("run", images, "--out", out, "--hfov", 60) == 0
    assert {call.mode for call in calls} == {"off"}


def test_a_turned_image_is_upright_and_keeps_its_focal_length(tmp_path, out, calls):
    image, exif = Image.fromarray(FRAMES[0].rgb), Image.Exif()
    image.save(tmp_path / "1.JPG", quality=98, subsampling=0)
    exif[0x0112] = 6
    image.save(tmp_path / "2.JPG", quality=98, subsampling=0, exif=exif)
    assert static_ros("run", tmp_path, "--out", out, "--hfov", 60) == 0
    assert np.array_equal(calls[1].rgb, np.rot90(calls[0].rgb, -1))
    assert (calls[1].camera.size, calls[1].camera.fx) == ((120, 160), CAMERA.fx)


@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [
        ([], "or --hfov (the horizontal"),
        (["--hfov", 0], "between 5 and 170"),
        (["--camera", "absent.yaml"], "absent.yaml"),
        (["--hfov", 60, "--camera-roll", 400], "camera roll"),
        (["--hfov", 60, "--model", "absent.safetensors"], "absent.safetensors"),
    ],
)
def test_a_rejection_says_why_and_writes_nothing(images, out, capsys, flags, expected_message):
    assert static_ros("run", images, "--out", out, *flags) == 2
    assert expected_message in capsys.readouterr().err
    assert not out.exists()


def test_a_calibration_of_another_shape_is_rejected(images, out, calls, capsys):
    Camera.from_hfov(160, 90, 60).to_yaml(images / "wide.yaml")
    assert static_ros("run", images, "--out", out, "--camera", images / "wide.yaml") == 2
    assert "160x120, but the calibration is for 160x90" in capsys.readouterr().err
    assert not out.exists()


def test_two_images_of_one_name_are_rejected(images, out, calls, capsys):
    write_png(images / "f1.bmp", FRAMES[0].rgb)
    assert static_ros("run", images, "--out", out, "--hfov", 60) == 2
    assert "2 images named f1" in capsys.readouterr().err


def test_bad_images_are_named_and_cost_no_others(images, out, calls, capsys):
    (images / "f3.jpg").write_bytes(cv2.imencode(".jpg", FRAMES[0].rgb)[1].tobytes()[:3000])
    (images / "f4.jpg").touch()
    write_png(images / "f5.png", np.zeros((2, 9000), np.uint8))
    assert static_ros("run", images, "--out", out, "--hfov", 60) == 2
    message = capsys.readouterr().err
    assert all(part in message for part in ("f3.jpg is corrupt", "f4.jpg is corrupt", "f5.png: image size 9000x2"))
    assert len(list_depth_names(out)) == len(list(out.glob("previews/*.png"))) == 4


def test_earlier_results_are_replaced_only_when_asked(images, out, calls):
    assert static_ros("run", images, "--out", out, "--hfov", 60, "--masks") == 0
    (out / "notes.txt").write_text("mine")
    again = "run", images / "f1.png", "--out", out
    assert static_ros(*again, "--hfov", 60) == 2
    assert static_ros(*again, "--hfov", 1, "--overwrite") == 2
    assert static_ros("run", out / "masks", "--out", out, "--hfov", 60, "--overwrite") == 2
    assert len(list_depth_names(out)) == 4
    assert static_ros(*again, "--hfov", 60, "--overwrite") == 0
    assert list_depth_names(out) == ["f1"]
    assert {path.name for path in out.glob("[!.]*")} == {"cameras", "depth", "frames.csv", "notes.txt", "preview.png"}


def test_a_users_own_depth_directory_is_never_replaced(images, out, calls):
    (out / "depth").mkdir(parents=True)
    (out / "depth/truth.png").touch()
    assert static_ros("run", images, "--out", out, "--hfov", 60, "--overwrite") == 2
    assert list_depth_names(out) == ["truth"]


def test_every_output_of_a_bag(tmp_path, out, monkeypatch):
    def with_sky(*arguments):
        depth = slope(*arguments)
        depth[:10], depth[-9:, :9] = np.inf, -np.inf
        return depth

    use_fake_estimator(monkeypatch, with_sky)
    bag = write_bag(tmp_path / "bag", FRAMES)
    assert static_ros("run", bag, "--out", out, "--uncertainty", "--normals", "--masks", "--png", "--ply", "--bag") == 0
    rows = read_index_rows(out)
    assert [row["name"] for row in rows] == list_depth_names(out)
    name = rows[0]["name"]
    assert (rows[0]["stamp"], Camera.from_yaml(out / rows[0]["camera"])) == ("1700000000.123456789", CAMERA)
    depth = np.load(out / f"depth/{name}.npy")
    assert cv2.imread(str(out / f"depth_png/{name}.png"), cv2.IMREAD_UNCHANGED)[[0, -1, -1], [0, 0, -1]].tolist() == [
        0,
        0,
        1000,
    ]
    assert np.array_equal(cv2.imread(str(out / f"masks/{name}.png"), cv2.IMREAD_UNCHANGED), (depth < 2) * 255)
    assert np.load(out / f"normals/{name}.npy")[0, 0].tolist() == [0, 0, -1]

    assert np.load(out / f"uncertainty/{name}.npy")[0, 0] == np.float32(0.1)
    assert list(rows[0].values())[3:] == ["1", "none", "1.0000", ""]

    header, body = (out / f"clouds/{name}.ply").read_bytes().split(b"end_header\n")
    vertices = np.frombuffer(body, "<f4,<f4,<f4,u1,u1,u1")
    assert f"element vertex {len(vertices)}\n".encode() in header
    assert vertices[-1].tolist() == pytest.approx((*CAMERA.rays()[-1, -1], *FRAMES[0].rgb[-1, -1]))
    assert np.isfinite(vertices["f2"]).all()
    assert (vertices["f2"] == np.float32(0.15)).sum() == 81

    with closing(Bag(out / "bag")) as written:
        types = FRAME_TOPIC_TYPES | {"depth/stats": STATS_TYPE, "tf": "tf2_msgs/msg/TFMessage"}
        assert written.topics == {f"/{topic}": (kind, 4) for topic, kind in types.items()}
        assert read_points(written.first("/depth/obstacles").message)[:, 2].min() == pytest.approx(0.15)
        scan_frame = written.first("/depth/scan").message.header.frame_id
        assert written.first("/tf").message.transforms[0].child_frame_id == scan_frame == f"{COLOR_FRAME}_scan"
        assert [each.message.published for each in written.messages(["/depth/stats"])] == [1, 2, 3, 4]
        first = written.first("/depth/image")
    assert (first.stamp_ns, first.message.header.frame_id) == (START_NS, COLOR_FRAME)
    ratios = decode_depth(first.message)[10:-9] / depth[10:-9]
    assert 0.9995 < ratios.min() <= ratios.max() <= 1
    assert (out / "bag/bag.mcap").stat().st_size < 4 * depth.nbytes * 3
    layout = json.loads((out / "foxglove_layout.json").read_text())["configById"]["3D!obstacles"]
    assert layout["followTf"] == scan_frame and layout["topics"].keys() <= written.topics.keys()


def test_the_bags_stats_have_the_fields_of_the_nodes_message():
    definition = (Path(__file__).parents[2] / "msg/DepthStats.msg").read_text()
    assert get_types_from_msg(STATS_DEFINITION, STATS_TYPE) == get_types_from_msg(definition, STATS_TYPE)


def test_the_bags_tf_holds_the_odometry(tmp_path, out, calls):
    assert static_ros("run", write_messages(tmp_path / "input", drive(2)), "--out", out, "--bag", "--no-preview") == 0
    with closing(Bag(out / "bag")) as written:
        links = [each.message.transforms[0] for each in written.messages(["/tf"])]
    translation = [link.transform.translation for link in links if link.header.frame_id == "odom"][-1]
    assert (translation.x, translation.y, translation.z) == pytest.approx(calls[-1].pose[:3, 3])


def test_a_video_keeps_its_timing_and_colours(tmp_path, out, calls, capsys):
    writer = cv2.VideoWriter(str(tmp_path / "clip.AVI"), cv2.VideoWriter.fourcc(*"MJPG"), 20, CAMERA.size)
    for _ in range(12):
        writer.write(np.full((120, 160, 3), (0, 0, 200), np.uint8))
    writer.release()
    assert static_ros("run", tmp_path / "clip.AVI", "--out", out, "--hfov", 60) == 0
    assert [call.stamp for call in calls] == pytest.approx(np.arange(12) / 20)
    assert (calls[0].mode, calls[0].rgb[0, 0].argmax()) == ("carried", 0)
    assert list_depth_names(out) == [f"{index:08d}" for index in range(12)]
    (tmp_path / "bad.mp4").write_text("not a video")
    assert static_ros("run", tmp_path / "bad.mp4", "--out", tmp_path / "other", "--hfov", 60) == 2
    assert "bad.mp4 is corrupt" in capsys.readouterr().err


def test_a_phones_portrait_video_is_upright(tmp_path, out, calls):
    path = tmp_path / "phone.mp4"
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), 30, CAMERA.size)
    writer.write(FRAMES[0].rgb)
    writer.release()
    data = bytearray(path.read_bytes())
    # The track header's display matrix: a quarter turn.
    struct.pack_into(">9i", data, data.rindex(b"tkhd") + 44, 0, 1 << 16, 0, -1 << 16, 0, 0, 0, 0, 1 << 30)
    path.write_bytes(data)
    assert static_ros("run", path, "--out", out, "--hfov", 60) == 0
    assert calls[0].camera.size == (120, 160)
    assert np.abs(calls[0].rgb - cv2.VideoCapture(str(path)).read()[1][..., ::-1].astype(float)).mean() < 5


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_keeps_complete_files(images, out, monkeypatch, number):
    def interrupt(rgb, stamp, mode):
        if stamp == 0.1:
            signal.raise_signal(number)
        return slope(rgb, stamp, mode)

    use_fake_estimator(monkeypatch, interrupt)
    assert static_ros("run", images, "--out", out, "--hfov", 60, "--fps", 10, "--bag") == 130
    assert len(list_depth_names(out)) == count_preview_frames(out) == 2
    with closing(Bag(out / "bag")) as bag:
        assert bag.topics["/depth/image"].size == 2


def test_a_users_files_survive_among_the_results(images, out, calls, capsys):
    again = "run", images, "--out", out, "--hfov", 60, "--overwrite"
    assert static_ros(*again, "--ply", "--bag") == 0
    mine = [out / name for name in ("cameras/1.yaml", "depth/truth.npy", "clouds/sub/f1.ply", "bag/notes.txt")]
    for path in mine:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    assert static_ros(*again, "--bag") == 2
    assert "notes.txt exists" in capsys.readouterr().err and (out / "clouds/f1.ply").exists()
    assert static_ros(*again) == 0
    assert not (out / "clouds/f1.ply").exists()
    write_png(images / "truth.png", FRAMES[0].rgb)
    assert static_ros(*again, "--ply") == 2
    assert "truth.npy exists" in capsys.readouterr().err
    assert [path.read_text() for path in mine] == ["mine"] * 4


def test_nothing_is_deleted_through_a_link(images, out, calls, tmp_path):
    again = "run", images, "--out", out, "--hfov", 60, "--overwrite"
    assert static_ros(*again, "--masks") == 0
    (out / "masks").symlink_to((out / "masks").rename(tmp_path / "kept"))
    assert static_ros(*again) == 0
    assert len(list((tmp_path / "kept").iterdir())) == 4


@contextmanager
def limit_file_size(size):
    """Writes past the limit fail as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize(
    ("limit", "flags", "expected_filename"),
    [(50_000, [], "00.npy"), (80_000, [], "preview.mp4"), (900_000, ["--bag"], "bag")],
)
def test_a_full_disk_is_an_error_and_leaves_no_partial_file(
    tmp_path, out, calls, capsys, limit, flags, expected_filename
):
    rng = np.random.default_rng(0)
    frames = [replace(frame, rgb=rng.integers(0, 256, frame.rgb.shape, np.uint8)) for frame in make_panning_frames(12)]
    bag = write_bag(tmp_path / "input", frames)
    with limit_file_size(limit):
        assert static_ros("run", bag, "--out", out, *flags) == 2
    assert f"{expected_filename}: the file is larger" in capsys.readouterr().err
    assert all(np.load(path).shape == (120, 160) for path in out.glob("depth/*"))
    assert not list(out.rglob(".partial*"))
    assert not (out / "preview.mp4").exists() or count_preview_frames(out) == len(list_depth_names(out))


def test_the_preview_is_in_a_format_that_browsers_play(images, out, calls):
    assert static_ros("run", images, "--out", out, "--hfov", 60, "--fps", 29.97, "--max-frames", 3) == 0
    with av.open(out / "preview.mp4") as video:
        codec = video.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt) == ("h264", "yuv420p")
    assert len(list_depth_names(out)) == count_preview_frames(out) == 3


def test_each_image_has_a_preview_with_its_own_colours(images, out, monkeypatch):
    use_fake_estimator(monkeypatch, lambda rgb, stamp, mode: slope(rgb, stamp, mode) * (10 if stamp == 0 else 1))
    assert static_ros("run", images, "--out", out, "--hfov", 60) == 0
    use_fake_estimator(monkeypatch)
    assert static_ros("run", images / "f2.PNG", "--out", out / "alone", "--hfov", 60) == 0
    assert (out / "previews/f2.png").read_bytes() == (out / "alone/preview.png").read_bytes()


def test_a_blind_frame_has_its_cause_in_the_index(images, out, monkeypatch, capsys):
    use_fake_estimator(monkeypatch, lambda rgb, stamp, mode: slope(rgb, stamp, mode) * (np.nan if stamp == 0 else 1))
    assert static_ros("run", images, "--out", out, "--hfov", 60, "--fps", 30, "--ply", "--png", "--bag") == 0
    assert [row["blind"] for row in read_index_rows(out)] == ["the image is black", "", "", ""]
    assert "no depth, because the image is black: 1" in capsys.readouterr().out
    assert b"element vertex 0" in (out / "clouds/f1.ply").read_bytes()


def test_a_name_is_no_formula_in_the_index(images, out, calls):
    assert static_ros("run", (images / "f1.png").rename(images / "=1+1.png"), "--out", out, "--hfov", 60) == 0
    assert (read_index_rows(out)[0]["name"], list_depth_names(out)) == ("'=1+1", ["=1+1"])


def test_negative_stamps_and_another_frame_id(tmp_path, out, calls):
    early = frame_messages(replace(frame, stamp=frame.stamp - 1_800_000_000) for frame in FRAMES)
    bag = write_messages(tmp_path / "input", [(topic, message, 1) for topic, message, _ in early])
    assert static_ros("run", bag, "--out", out, "--bag", "--frame-id", "eye") == 0
    assert read_index_rows(out)[0]["stamp"] == "-99999999.876543211"
    with closing(Bag(out / "bag")) as written:
        first = written.first("/depth/image")
    assert (first.stamp_ns, first.message.header.frame_id) == (START_NS - 18 * 10**17, "eye")


def test_a_12_bit_file_reads_like_an_8_bit_one(tmp_path, out, calls):
    write_png(tmp_path / "raw.png", np.rint(FRAMES[0].rgb / 255 * 4095).astype(np.uint16))
    assert static_ros("run", tmp_path / "raw.png", "--out", out, "--hfov", 60) == 0
    assert np.array_equal(calls[0].rgb, FRAMES[0].rgb)


def test_a_crop_in_mid_stream_is_rejected_unless_the_user_insists(images, out, calls, capsys):
    write_png(images / "f20.png", FRAMES[0].rgb[30:90, 40:120])
    again = "run", images, "--out", out, "--hfov", 60, "--fps", 30, "--overwrite"
    assert static_ros(*again) == 2
    assert "f20" not in list_depth_names(out)
    assert "--trust-calibration" in capsys.readouterr().err
    assert static_ros(*again, "--trust-calibration") == 0


def test_a_bag_that_is_mostly_unusable_is_an_error(tmp_path, out, calls, capsys):
    cropped = [replace(frame, rgb=frame.rgb[30:90, 40:120]) for frame in FRAMES[1:]]
    assert static_ros("run", write_bag(tmp_path / "input", [FRAMES[0], *cropped]), "--out", out) == 2
    assert "may be a crop" in capsys.readouterr().err
    assert list_depth_names(out) == ["00000000"]


@pytest.mark.parametrize("name", ["large.jpg", "large.mp4"])
def test_a_large_image_is_decoded_smaller_with_its_camera(tmp_path, out, monkeypatch, name):
    calls, camera = use_fake_estimator(monkeypatch), Camera.pinhole(1920, 1080, 1400, 1410, 950, 530)
    camera.to_yaml(tmp_path / "camera.yaml")
    rgb = cv2.resize(FRAMES[0].rgb, camera.size)
    Image.fromarray(rgb).save(tmp_path / "large.jpg")
    with closing(VideoWriter(tmp_path / "large.mp4", 30, camera.size)) as video:
        video.add(rgb)
    again = "run", tmp_path / name, "--out", out, "--camera", tmp_path / "camera.yaml", "--no-preview", "--overwrite"
    assert static_ros(*again) == static_ros(*again, "--output-size", 0) == 0
    assert [call.camera for call in calls] == [camera.resized(960, 540), camera]
    assert np.abs(calls[0].rgb - resize_image(calls[1].rgb, (960, 540)).astype(float)).mean() < 3


def test_the_mask_and_prior_model_flags_reach_the_estimator(images, out, monkeypatch):
    def record_arguments(*_, **keywords):
        arguments.update(keywords)
        raise InputError("recorded")

    arguments = {}
    monkeypatch.setattr("static_ros.cli.options.DepthEstimator", record_arguments)
    assert static_ros("run", images, "--out", out, "--hfov", 60, "--image-mask", "m.png", "--prior-model", "a/b") == 2
    assert (arguments["image_mask"], arguments["prior_model"]) == (Path("m.png"), "a/b")
