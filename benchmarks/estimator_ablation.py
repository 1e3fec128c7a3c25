"""Measures each mechanism that the estimator has beyond its two filters, on a drawn scene that needs it.

    python benchmarks/estimator_ablation.py

The scripted network returns true depth with one kind of error. The figure is the median
relative error of the region concerned.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from pytest import MonkeyPatch

sys.path.insert(0, str(Path(__file__).parents[1] / "test"))
from drives import HEIGHT_M, PITCH_DEG, ROOM, make_obstacle, make_pose, simulate_scan
from scripted_network import Harness, compute_error

from static_ros.camera import Mount


def approach_box(harness, camera_moves):
    for distance in np.arange(1.1, 0.35, -0.06):
        box, pose = (
            make_obstacle(1.1 if camera_moves else distance, 0.5, 0.6),
            make_pose((1.1 - distance) * camera_moves),
        )
        result, truth, mask = harness.process_frame([box], pose, lambda d, m, z=distance: np.where(m & (z < 0.8), 4, d))
    return np.median(compute_error(result, truth)[mask])


def scan_obstacle(harness, panels, predict, mount=None):
    harness.estimator.mount, points = mount, simulate_scan([*ROOM, *panels], make_pose())
    for _ in range(5):
        result, truth, mask = harness.process_frame(panels, predict=predict, points=points)
    return np.median(compute_error(result, truth)[mask])


def enter_fixed_view(harness):
    for _ in range(30):
        harness.process_frame()
    for _ in range(20):
        person = make_obstacle(1.5, 0.45, 1.7)
        result, truth, mask = harness.process_frame([person], predict=lambda d, m: np.where(m, d, 1.24 * d))
    return np.median(compute_error(result, truth)[~mask])


BOX, BOARD = make_obstacle(1.5, 0.5, 0.8), make_obstacle(1.0, 3, 0.3, bottom=0.25)
# The mechanism, the setting that disables it, and the scene.
ABLATIONS = [
    ("Tracked obstacles", ("fusion.depth.min_approach", np.inf), lambda h: approach_box(h, True)),
    ("Object motion", ("tracking.object_motion.max_range_m", 0), lambda h: approach_box(h, False)),
    (
        "Interpolated residuals",
        ("fusion.interpolation.nugget_sigma", 1e3),
        lambda h: scan_obstacle(h, [BOX], lambda d, m: d * (1 + 0.2 * m)),
    ),
    (
        "Missed returns",
        ("fusion.range.override_residual", np.inf),
        lambda h: scan_obstacle(h, [BOX], lambda d, m: d * (1 + 1.5 * m)),
    ),
    (
        "Occlusion gate",
        ("fusion.range.max_occluded_residual", np.inf),
        lambda h: scan_obstacle(h, [BOARD, make_obstacle(1.45, 9, 2)], lambda d, _: d, Mount(HEIGHT_M, PITCH_DEG)),
    ),
    (
        "Near-range attenuation",
        ("fusion.interpolation.near_scale_allowance", np.inf),
        lambda h: scan_obstacle(h, [make_obstacle(0.6, 0.2, 0.2, bottom=0.5)], lambda d, m: np.where(m, d, 0.7 * d)),
    ),
    ("Stationary gate", ("fusion.scale.stationary_gate", np.inf), enter_fixed_view),
]


def replace_setting(config, path, value):
    name, _, rest = path.partition(".")
    return replace(config, **{name: replace_setting(getattr(config, name), rest, value) if rest else value})


def measure_error(run_scene, setting=None):
    with MonkeyPatch.context() as monkeypatch:
        harness = Harness("small", monkeypatch)
        harness.rate_hz = 10
        if setting:
            harness.estimator.estimator_config = replace_setting(harness.estimator.estimator_config, *setting)
        return run_scene(harness)


if __name__ == "__main__":
    for name, setting, run_scene in ABLATIONS:
        print(f"| {name} | {measure_error(run_scene):.2f} | {measure_error(run_scene, setting):.2f} |", flush=True)
