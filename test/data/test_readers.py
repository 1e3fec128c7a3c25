"""The data sets' own layouts, written here by hand, and checked on real files where those are present."""

import gzip
import pickle
import struct
from pathlib import Path

import numpy as np
import pytest

from static_ros.data.datasets import open_scenes
from static_ros.errors import InputError
from static_ros.io.images import write_png

NATIVE = Path(__file__).parents[3] / "shared/data/native"
needs_real_files = pytest.mark.skipif(not NATIVE.is_dir(), reason="needs samples of the real data sets")
DRIVE = "2011_09_26/2011_09_26_drive_0001_sync"


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        write_png(path, content)
    else:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def make_black_image(width, height):
    return np.zeros((height, width, 3), np.uint8)


def make_constant_depth(value, width=640, height=480):
    return np.full((height, width), value, np.uint16)


@pytest.fixture
def kitti(tmp_path):
    """Camera 2 is 0.1 m left of camera 0, which is 0.5 m ahead of the lidar."""
    write_file(
        tmp_path / "raw/2011_09_26/calib_cam_to_cam.txt",
        "calib_time: 09-Jan-2012 13:57:47\nR_rect_00: 1 0 0 0 1 0 0 0 1\n"
        "S_rect_02: 6.4e+01 3.2e+01\nP_rect_02: 100 0 32 10 0 100 16 0 0 0 1 0\n",
    )
    write_file(tmp_path / "raw/2011_09_26/calib_velo_to_cam.txt", "R: 0 -1 0 0 0 -1 1 0 0\nT: 0 0 -0.5\n")
    scan = np.float32([[10.5, 1, -1, 0.3], [20.5, 1.9, -2, 0.3], [-10, 0, 0, 0.3]])
    for number in range(4, 8):
        write_file(tmp_path / f"raw/{DRIVE}/image_02/data/{number:010d}.png", make_black_image(64, 32))
        write_file(tmp_path / f"raw/{DRIVE}/velodyne_points/data/{number:010d}.bin", scan.tobytes())
    maps = tmp_path / "data_depth_annotated/val/2011_09_26_drive_0001_sync/proj_depth/groundtruth/image_02"
    write_file(maps / "0000000007.png", make_constant_depth(640, 64, 32))
    return tmp_path


@pytest.mark.parametrize("level", ["", "raw", "raw/2011_09_26", f"raw/{DRIVE}"])
def test_kitti_annotated_from_any_level(kitti, level):
    (scene,) = open_scenes(kitti / level)
    assert [frame.depth is None for frame in scene] == [True, True, True, False]
    assert (scene[3].depth[0, 0], scene[3].stamp, scene[3].camera.intrinsics) == (2.5, 0.7, (100, 100, 32, 16))


def test_kitti_lidar_keeps_the_nearest_point_in_front(kitti):
    (scene,) = pickle.loads(pickle.dumps(open_scenes(kitti, kitti_depth="lidar")))
    assert np.argwhere(scene[0].depth).tolist() == [[26, 23]]
    assert scene[0].depth[26, 23] == 10


def test_kitti_split_lists_in_both_forms(kitti):
    bts = f"{DRIVE}/image_02/data/0000000007.png x.png 721.5\r\n{DRIVE}/image_02/data/0000000004.png None 721.5\r\n"
    split = write_file(kitti / "test.txt.gz", gzip.compress(bts.encode("utf-8-sig")))
    (scene,) = open_scenes(kitti, split, lead_in=1)
    assert [(frame.stamp, frame.depth is not None) for frame in scene] == [(0.4, False), (0.6, False), (0.7, True)]
    assert all(frame.depth is not None for frame in open_scenes(kitti, split, kitti_depth="lidar")[0])
    (scene,) = open_scenes(kitti, write_file(kitti / "short.txt", f"{DRIVE} 7 l\n"))
    assert [frame.name for frame in scene] == ["0000000007"]
    with pytest.raises(InputError, match="not a KITTI split list"):
        open_scenes(kitti, write_file(kitti / "wrong.txt", "kitchen/rgb_00001.jpg"))


def test_missing_and_corrupt_files_are_named(kitti):
    write_file(kitti / f"raw/{DRIVE}/velodyne_points/data/0000000005.bin", b"short")
    write_file(kitti / f"raw/{DRIVE}/image_02/data/0000000006.png", b"not an image")
    split = write_file(kitti / "split.txt", "".join(f"{DRIVE} {number} l\n" for number in (4, 5, 6, 9)))
    (scene,) = open_scenes(kitti, split, kitti_depth="lidar")
    with pytest.raises(InputError, match=r"(?s)3 of the 4.*5\.bin is corrupt.*6\.png is corrupt.*9\.png is missing"):
        scene.check()
    with pytest.raises(InputError, match=r"(?s)1 of the 4.*9\.png is missing"):
        scene.check_present()


def test_nyu_videos_and_stills(tmp_path):
    for directory, numbers in {"sync/kitchen_0028b": (1, 8), "official_splits/test/kitchen": (45, 46)}.items():
        for number in numbers:
            write_file(tmp_path / directory / f"rgb_{number:05d}.jpg", make_black_image(640, 480))
            write_file(tmp_path / directory / f"sync_depth_{number:05d}.png", make_constant_depth(2500))
    (stills,) = open_scenes(tmp_path, write_file(tmp_path / "test.txt", "kitchen/rgb_00046.jpg kitchen/x.png 518.8"))
    assert (stills.fps, len(stills), stills[0].name, stills[0].depth[0, 0]) == (None, 1, "rgb_00046", 2.5)
    train = "/kitchen_0028b/rgb_00008.jpg x 518.8\n/kitchen_0028b/rgb_00001.jpg x 518.8"
    (video,) = open_scenes(tmp_path, write_file(tmp_path / "train.txt", train))
    assert video[1].stamp - video[0].stamp == pytest.approx(7 / video.fps)
    assert len(open_scenes(tmp_path)) == 2


def test_sintel(tmp_path):
    for sequence in ("alley_1", "cave_2"):
        for number, focal in ((1, 1120), (2, 1200)):
            name = f"{sequence}/frame_{number:04d}"
            write_file(tmp_path / f"training/final/{name}.png", make_black_image(1024, 436))
            write_file(tmp_path / f"training/depth/{name}.dpt", struct.pack("<fii6f", 202021.25, 3, 2, *range(6)))
            camera = struct.pack("<f21d", 202021.25, focal, 0, 511.5, 0, focal, 217.5, 0, 0, 1, *[0] * 12)
            write_file(tmp_path / f"training/camdata_left/{name}.cam", camera)
    (scene,) = open_scenes(tmp_path, write_file(tmp_path / "split.txt", "cave_2\n"), sintel_pass="final")
    assert (scene.name, scene[1].camera.intrinsics) == ("cave_2", (1200, 1200, 511.5, 217.5))
    assert scene[0].depth.tolist() == [[0, 1, 2], [3, 4, 5]]
    write_file(scene.files[0].depth, scene.files[0].depth.read_bytes()[:-1])
    with pytest.raises(InputError, match=r"frame_0001\.dpt is corrupt"):
        scene.check()
    with pytest.raises(InputError, match="clean holds no frames"):
        open_scenes(tmp_path)


def test_tum_pairs_the_nearest_depth_within_20_ms(tmp_path):
    root = tmp_path / "rgbd_dataset_freiburg2_desk"
    write_file(root / "rgb.txt", "# color images\n10.000 rgb/a.png\n10.033 rgb/a.png\n10.100 rgb/a.png\n")
    write_file(root / "depth.txt", "# depth maps\n9.990 depth/a.png\n10.025 depth/b.png\n")
    for name, content in {
        "rgb/a": make_black_image(640, 480),
        "depth/a": make_constant_depth(5000),
        "depth/b": make_constant_depth(10000),
    }.items():
        write_file(root / f"{name}.png", content)
    (scene,) = open_scenes(tmp_path)
    assert [None if frame.depth is None else frame.depth[0, 0] for frame in scene] == [1, 2, None]
    assert scene[0].camera.fx == 520.9


def test_an_unknown_layout_names_the_known_ones(tmp_path):
    with pytest.raises(InputError, match="KITTI raw, NYUv2, Sintel or TUM"):
        open_scenes(tmp_path)


@needs_real_files
def test_a_real_scan_agrees_with_kittis_annotated_map():
    lidar, annotated = (open_scenes(NATIVE / "kitti", kitti_depth=kind)[0][1].depth for kind in ("lidar", "annotated"))
    both = (lidar > 0) & (annotated > 0)
    assert both.sum() > 8000  # a pixel's shift in any direction fails both
    assert np.median(np.abs(lidar[both] / annotated[both] - 1)) < 0.005


@needs_real_files
@pytest.mark.parametrize(("name", "min_depth", "max_depth"), [("nyu", 2, 4), ("sintel", 0.5, 2), ("tum", 0.8, 1.5)])
def test_real_files_read_in_metres(name, min_depth, max_depth):
    frame = open_scenes(NATIVE / name)[0][0]
    assert frame.depth.shape == frame.rgb.shape[:2]
    assert min_depth < np.median(frame.depth[frame.depth > 0]) < max_depth


@needs_real_files
def test_the_usual_split_lists_give_the_published_counts(tmp_path):
    def counts(root, split):
        files = [file for scene in open_scenes(root, NATIVE / "splits" / split) for file in scene.files]
        return len(files), sum(file.depth is not None for file in files)

    assert counts(NATIVE / "nyu", "nyudepthv2_test_files_with_gt.txt") == (654, 654)
    assert counts(NATIVE / "nyu", "nyudepthv2_train_files_with_gt.txt.gz") == (24231, 24231)
    for date in ("09_26", "09_28", "09_29", "09_30", "10_03"):
        (tmp_path / f"2011_{date}").symlink_to(NATIVE / "kitti/raw/2011_09_26")
    (tmp_path / "data_depth_annotated").symlink_to(NATIVE / "kitti/data_depth_annotated")
    assert counts(tmp_path, "eigen_test_files_with_gt.txt") == (697, 652)
    assert counts(tmp_path, "eigen_train_files_with_gt.txt.gz") == (23158, 23158)
