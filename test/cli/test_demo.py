import numpy as np
import pytest
from fake_estimator import static_ros, use_fake_estimator

from static_ros.evaluation import demo_clip as demo
from static_ros.evaluation import top_view
from static_ros.geometry.point_cloud import project_to_pixels
from static_ros.io.images import read_rgb


@pytest.fixture(scope="module")
def frames():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(demo, "FRAMES", 4)
        return demo.make_demo_frames()


def test_the_simulated_scan_lies_on_the_true_surfaces_above_the_floor(frames):
    assert [frame.points is not None for frame in frames] == [True, False, False, True]
    points, depth = frames[3].points, frames[3].depth
    inside, rows, columns = project_to_pixels(points, frames[3].camera)
    assert len(inside) > 20
    assert points[inside, 2] == pytest.approx(depth[rows, columns], abs=0.06)
    assert demo.DEMO_MOUNT.height - points @ demo.DEMO_MOUNT.down == pytest.approx(0.3, abs=0.03)


def test_the_demo_runs_twice_and_scores_each_setup(tmp_path, monkeypatch, capsys, frames):
    def depth_of(_rgb, stamp, _mode):
        truth = frames[round(stamp * demo.FPS)].depth
        return np.where(truth > 0, truth, np.float32(3)) * (1 if calls[-1].mount else 1.5)

    calls = use_fake_estimator(monkeypatch, depth_of)
    monkeypatch.setattr("static_ros.cli.demo.make_demo_frames", lambda: frames)
    monkeypatch.chdir(tmp_path)
    assert static_ros("demo") == static_ros("demo") == 0
    out = capsys.readouterr().out
    assert "(AbsRel 0.500, delta1 0.000) from the image alone" in out
    assert "(AbsRel 0.000, delta1 1.000) from those and a 2D laser scan, simulated" in out
    assert [call.points is not None for call in calls[:12]] == [False] * 8 + [True, False, False, True]
    assert (tmp_path / "demo_output/preview.mp4").stat().st_size > 1000
    costmap = read_rgb(tmp_path / "demo_output/overview.png")[:, 2 * frames[0].camera.width :]
    assert all((costmap == color).all(axis=2).sum() > 100 for color in (top_view.LIDAR, top_view.CAMERA))
