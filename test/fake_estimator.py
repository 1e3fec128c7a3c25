"""An estimator with known outputs, for tests of the code around the real one."""

from types import SimpleNamespace

import numpy as np

from static_ros.cli import options
from static_ros.cli.main import main


def slope(rgb, _stamp, _mode):
    """The true depth of `panning_frames`."""
    return np.linspace(4, 1, rgb.shape[0], dtype=np.float32)[:, None].repeat(rgb.shape[1], axis=1)


def make_fake_result(depth, camera, **changes):
    """Every public field of a DepthResult, around this depth."""
    fields = {
        "depth": depth,
        "normals": np.broadcast_to(np.float32([0, 0, -1]), (*depth.shape, 3)).copy(),
        "uncertainty": np.where(np.isnan(depth), np.nan, 0.1).astype(np.float32),
        "mask": depth < 2,
        "color": np.zeros((*depth.shape, 3), np.uint8),
        "camera": camera,
        "stamp": 0.0,
        "min_depth": 0.15,
        "max_depth": 100.0,
        "blind": "the image is black" if np.isnan(depth).all() else None,
        "key_frame": True,
        "scale_source": "none",
        "scale_correction": 1.0,
        "mount": None,
        "mount_problem": None,
        "sensor_errors": {},
        "pose": None,
        "range_points": None,
        "visual_motion": None,
        "preprocess_s": 0.0,
        "inference_s": 0.0,
    }
    return SimpleNamespace(**fields | changes)


def use_fake_estimator(monkeypatch, depth_of=slope):
    """Returns the list that receives each frame's mode, mount and arguments."""
    calls = []

    class FakeEstimator(SimpleNamespace):
        prepare, reset, key_frames, backend_name, mount = id, list, True, "fake", None

        def clone(self):
            return FakeEstimator(**vars(self))

        def process(self, rgb, camera, stamp, pose=None, points=None):
            fields = {"stamp": stamp, "mount": self.mount, "pose": pose}
            calls.append(
                SimpleNamespace(mode=self.temporal, rgb=rgb, camera=camera, points=points, model=self.model, **fields)
            )
            return make_fake_result(depth_of(rgb, stamp, self.temporal), camera.rectified(), color=rgb, **fields)

    def make_estimator(args, temporal=None, **_):
        return FakeEstimator(temporal=temporal or options.get_temporal_mode(args), model=object())

    monkeypatch.setattr(options, "make_estimator", make_estimator)
    return calls


def static_ros(*arguments):
    return main([str(argument) for argument in arguments])
