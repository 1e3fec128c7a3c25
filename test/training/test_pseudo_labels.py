import shutil

import numpy as np
import pytest
from bag_writing import make_panning_frames, write_bag

from static_ros.data.recording import BagOptions
from static_ros.errors import InputError
from static_ros.training.datasets.sources import MixedDataset
from static_ros.training.datasets.unlabelled import extract_images
from static_ros.training.labels.pseudo_labels import combine_predictions
from static_ros.training.labels.teachers import CachedTeacher
from static_ros.training.recipe import Teacher, read_recipe
from static_ros.training.run_directory import RunDirectory
from static_ros.training.synthesis.view import SKY_DEPTH

RAMP = np.linspace(0.8, 1.2, 40, dtype=np.float32) * np.ones((32, 1), np.float32)
# With this field of view the teacher's focal length is half the image width.
INDOOR_TEACHERS = Teacher(), Teacher(model="hub/model", indoor_hfov=90, scale_weight=0.5)


@pytest.mark.parametrize(
    ("distance", "relative_focal", "expected_scale"), [(3, 0.5, 2), (3, 0.125, 1), (0.6, 0.5, 1), (20, 0.5, 1)]
)
def test_indoor_teacher_changes_scale_only_in_rooms(distance, relative_focal, expected_scale):
    inverse_depth = RAMP / distance
    depth, _ = combine_predictions([inverse_depth, inverse_depth / 4], [True, True], INDOOR_TEACHERS, relative_focal)
    assert np.allclose(depth * inverse_depth, expected_scale, rtol=1e-3)


def test_shape_is_geometric_mean_and_disagreement_lowers_confidence():
    other = RAMP.copy()
    other[:4, :4] *= 4
    depth, confidence = combine_predictions([RAMP, other], [True, True], (Teacher(), Teacher()), 1)
    assert np.allclose(depth, (RAMP * other) ** -0.5, rtol=1e-3)
    assert confidence[0, 0] < 0.3 * confidence[-1, -1]


def test_relative_teacher_is_aligned_by_scale_and_shift():
    depth, _ = combine_predictions([RAMP, 7 * RAMP - 3], [True, False], (Teacher(), Teacher()), 1)
    assert np.allclose(depth, 1 / RAMP, rtol=1e-3)


@pytest.mark.parametrize(("distance", "is_sky"), [(3, False), (20, True)])
def test_predicted_sky_is_accepted_only_outdoors(distance, is_sky):
    inverse_depth = RAMP / distance
    inverse_depth[:4] = 0
    depth, confidence = combine_predictions([inverse_depth], [True], (Teacher(),), 1)
    assert ((depth[:4] == SKY_DEPTH) == is_sky).all()
    assert confidence[:4].any() == is_sky


def test_labelling_resumes_and_covers_added_images(tiny_weights, write_recipe, scene_directory, tmp_path, monkeypatch):
    images, run = shutil.copytree(scene_directory / "rgb", tmp_path / "images"), RunDirectory(tmp_path / "run")
    recipe = read_recipe(write_recipe({}, sources=[{"teachers": [{}], "hfov": 65}]))
    (images / "0.png").rename(tmp_path / "0.png")
    expected = MixedDataset(recipe, images, run, weights=tiny_weights).sources[0].get_view(0)

    predict, batch_sizes = CachedTeacher._predict, []
    monkeypatch.setattr(CachedTeacher, "_predict", lambda *args: batch_sizes.append(len(args[1])) or predict(*args))
    (tmp_path / "0.png").rename(images / "0.png")
    actual = MixedDataset(recipe, images, run, weights=tiny_weights).sources[0].get_view(1)
    assert batch_sizes == [1]
    assert np.array_equal(actual.depth, expected.depth)


def test_bag_frames_are_extracted_with_their_calibration(tmp_path):
    frames = make_panning_frames(3)
    scene = extract_images(write_bag(tmp_path / "bag", frames), BagOptions(), tmp_path / "cache")
    assert len(scene) == 3
    assert scene[2].camera.intrinsics == pytest.approx(frames[2].camera.intrinsics)
    errors = [np.abs(scene[2].rgb.astype(int) - frame.rgb).mean() for frame in frames]
    assert np.argmin(errors) == 2


def test_first_teacher_must_be_a_checkpoint(write_recipe, scene_directory, tmp_path):
    recipe = read_recipe(write_recipe({}, sources=[{"teachers": [{"model": "hub/model"}], "hfov": 65}]))
    with pytest.raises(InputError, match="first teacher sets the scale"):
        MixedDataset(recipe, scene_directory / "rgb", RunDirectory(tmp_path / "run"))
