"""The node's calibration lookup. It needs no ROS."""

from types import SimpleNamespace

import pytest
from test_camera import make_camera_info

from static_ros.errors import InputError
from static_ros.node.calibration import Calibration
from static_ros.node.settings import SourceSettings


def test_size_change_with_stale_camera_info_is_rejected():
    calibration = Calibration("/image", "/camera_info")

    def camera(stamp, size, **settings):
        header = SimpleNamespace(stamp=stamp)
        calibration.add_camera_info(make_camera_info(header=header))
        return calibration.resolve_camera(header, size, SourceSettings(**settings), 0)

    assert camera(1, (640, 480)).fx == 500
    assert calibration.description.startswith("/camera_info: 640x480, fx 500.0")
    with pytest.raises(InputError, match="may be a crop"):
        camera(2, (320, 240))
    assert camera(3, (320, 240), trust_calibration=True).fx == 250


def test_invalid_file_is_rejected_and_previous_file_is_kept(tmp_path):
    calibration, path = Calibration("/image", "/camera_info"), tmp_path / "camera.yaml"
    path.write_text("k: [500, 0, 320, 0, 500, 240, 0, 0, 1]")
    calibration.load_file(str(path))
    path.write_text("k: [0, 0, 0, 0, 0, 0, 0, 0, 0]")
    with pytest.raises(InputError, match="not calibrated"):
        calibration.load_file(str(path))
    assert calibration.resolve_camera(None, (640, 480), SourceSettings(camera_file=str(path)), 0).fx == 500
