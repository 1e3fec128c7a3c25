"""Accuracy and flicker of the shipped weights on real test scenes, through `static-ros eval`."""

import json
import os
from pathlib import Path

import pytest

from static_ros.cli.main import main


def evaluate(scene, out, *flags):
    assert main(["eval", str(Path(os.environ["SCENES"]) / scene), "--out", str(out), *flags]) == 0
    return json.loads((out / "metrics.json").read_text())


@pytest.mark.parametrize(("scene", "delta1"), [("nyu_stills", 0.87), ("kitti_stills_f721_1242", 0.83)])
def test_stills_are_accurate(scene, delta1, tmp_path):
    assert evaluate(scene, tmp_path)["delta1"] >= delta1


@pytest.fixture(scope="module", params=["sun3d_study_1", "tum_fr2_pioneer"])
def video_figures(request, tmp_path_factory):
    return evaluate(request.param, tmp_path_factory.mktemp("video"))


def test_temporal_filtering_reduces_flicker_within_the_documented_error_bound(video_figures):
    assert video_figures["atc"] < 0.4 * video_figures["temporal_off"]["atc"]
    assert video_figures["abs_rel"] < 1.2 * video_figures["temporal_off"]["abs_rel"]


@pytest.mark.parametrize(
    "video_figures",
    [
        pytest.param("sun3d_study_1", marks=pytest.mark.xfail(reason="not met: see docs/model-card.md")),
        "tum_fr2_pioneer",
    ],
    indirect=True,
)
def test_temporal_filtering_costs_at_most_five_percent_of_accuracy(video_figures):
    assert video_figures["abs_rel"] < 1.05 * video_figures["temporal_off"]["abs_rel"]


def test_things_at_arms_length_are_not_read_far_away(tmp_path):
    assert evaluate("close_ycb_video", tmp_path)["abs_rel"] < 0.5


def test_a_drive_does_not_lag(tmp_path):
    figures = evaluate("kitti_drive_0013", tmp_path)
    assert figures["abs_rel"] < 1.03 * figures["temporal_off"]["abs_rel"]
