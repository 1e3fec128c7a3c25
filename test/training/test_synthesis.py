from dataclasses import replace
from zipfile import ZipFile

import cv2
import numpy as np
import pytest

from static_ros.camera import Camera
from static_ros.errors import InputError
from static_ros.evaluation.demo_clip import make_demo_frames
from static_ros.tracking.optical_flow import make_pixel_grid
from static_ros.training.datasets import augmentation
from static_ros.training.recipe import Augmentation
from static_ros.training.synthesis import insertion, scenes
from static_ros.training.synthesis.catalogue import read_catalogue
from static_ros.training.synthesis.clips import SceneState, render_clip
from static_ros.training.synthesis.meshes import Material, SceneObject, make_primitive
from static_ros.training.synthesis.render import Light, render_objects, render_sky
from static_ros.training.synthesis.reprojection import reproject_view, rotate_view
from static_ros.training.synthesis.view import Pose, compute_floor_depth, rotation
from static_ros.training.synthesis.world import RayCaster

LIGHT, GREY = Light(np.array([0, -300, -100])), Material(np.full(3, 0.5))


def render_at_distance(scene_object):
    """Renders from 0.5 m above the floor and 10 m away, where 1 m is 40 pixels."""
    camera = Camera.pinhole(201, 201, 400, 400, 100, 100)
    return render_objects(
        render_sky(camera, Pose.above_floor(0.5, 0), np.random.default_rng(0)),
        RayCaster([scene_object.at(0, 10)]),
        LIGHT,
    )


@pytest.mark.parametrize(("shape", "facet_error"), [("box", 1e-4), ("cylinder", 1e-4), ("ball", 2.5e-3)])
def test_primitive_renders_at_correct_depth_and_width(shape, facet_error):
    view, instance_ids = render_at_distance(SceneObject([make_primitive(GREY, (1, 1, 1), shape=shape)]))
    assert view.depth[100, 100] == pytest.approx(9.5, abs=facet_error)
    assert (instance_ids[100] == 0).sum() == pytest.approx(41, abs=2)


def test_catalogue_mesh_has_listed_size_orientation_and_colour(tmp_path):
    with pytest.raises(InputError, match="sweethome3d-furniture"):
        read_catalogue(tmp_path)
    with ZipFile(tmp_path / "things.sh3f", "w") as archive:
        fields = {"model": "/a/cone.obj", "category": "Office", "width": 200, "height": 100, "depth": 1}
        archive.writestr("PluginFurnitureCatalog.properties", "".join(f"{k}#1={v}\r\n" for k, v in fields.items()))
        archive.writestr("a/cone.obj", "mtllib cone.mtl\nv 3 5 0\nv 5 5 0\nv 4 9 0\nusemtl red\nf 1 2 3\n")
        archive.writestr("a/cone.mtl", "newmtl red\nKd 1 0 0\n")
    view, instance_ids = render_at_distance(read_catalogue(tmp_path)[0].scene_object)
    assert [(instance_ids[row] == 0).sum() for row in (78, 100, 119, 122)] == pytest.approx([0, 40, 78, 0], abs=2)
    assert view.rgb[110, 100, 0] > 100 > 10 * view.rgb[110, 100, 1]


@pytest.mark.parametrize("seed", range(4))
def test_sampled_poses_are_outside_objects_and_above_floor(assets, seed):
    rng, camera = np.random.default_rng(seed), Camera.from_hfov(64, 48, 70)
    scene = (scenes.build_room if seed else scenes.build_yard)(assets, rng)
    for view in (scene.view(camera, scene.sample_pose(camera, rng)) for _ in range(4)):
        assert np.percentile(view.depth, 2) > 0.1
        assert (view.depth < 1.001 * compute_floor_depth(camera, view.pose))[view.depth < 100].all()


def test_inserted_obstacles_reach_close_range(room_view, assets):
    view, rng = room_view(Pose.above_floor(0.4, 5)), np.random.default_rng(0)
    nearest = [
        insertion.insert(view, insertion.sample_near_obstacle(view, assets, rng), rng).depth.min() for _ in range(12)
    ]
    assert 0.1 < min(nearest) < 0.35


def test_close_up_preserves_object_width(room_view):
    source_view = room_view(Pose.above_floor(1.4, 0))
    wall = replace(source_view, depth=np.full_like(source_view.depth, 3))
    rng = np.random.default_rng(0)
    zoom = augmentation.sample_log_uniform(rng, *augmentation.CLOSE_UP_ZOOM)
    view = augmentation.crop_close_up(wall, source_view.camera.size, np.random.default_rng(0))
    assert np.median(view.depth) < 2
    assert np.median(view.depth) / view.camera.fx == pytest.approx(3 / (zoom * source_view.camera.fx), rel=0.12)


@pytest.mark.parametrize("seed", range(6))
def test_reprojection_matches_rendering_at_target_pose(room_view, seed):
    rng = np.random.default_rng(seed)
    source = room_view(Pose.above_floor(1.4, 12), Camera.from_hfov(448, 336, 90))
    camera = Camera.from_hfov(224, 168, rng.uniform(45, 65))
    pose = Pose.above_floor(rng.uniform(0.3, 2), *rng.uniform(-5, 10, 3))
    for view in (reproject_view(source, camera, pose), rotate_view(source, camera, pose.rotation)):
        error = np.abs(view.depth / room_view(view.pose, camera).depth - 1)[view.confidence == 255]
        assert error.size > 0.3 * view.depth.size
        assert (error < 0.03).mean() > 0.96


@pytest.mark.parametrize("seed", range(12))
def test_augmented_floor_is_consistent_with_mount(room_view, assets, seed):
    rng, settings = np.random.default_rng(seed), Augmentation(other_mount=0.5, other_lens=0.5, obstacles=0.3)
    view = augmentation.augment(room_view(Pose.above_floor(1.4, 12)), (112, 84), settings, rng, assets)
    view, mount = augmentation.sample_measured_mount(view, rng, 0.6)
    assert view.depth.dtype == np.float32
    assert (view.depth > 0).all()
    assert (view.depth < 1.1 * compute_floor_depth(view.camera, view.pose))[view.confidence > 0].mean() > 0.99
    assert mount.height == pytest.approx(view.pose.height, rel=0.06)
    # Pitch noise is a mixture with sigmas of 0.5 and 2 degrees, whose median absolute value is 0.47.
    errors = np.array([augmentation.sample_measured_mount(view, rng, 0)[1].pitch for _ in range(200)]) - view.pose.pitch
    assert abs(np.median(errors)) < 0.2
    assert np.median(np.abs(errors)) == pytest.approx(0.47, abs=0.15)


def test_pitch_is_positive_looking_down():
    assert rotation(pitch=30)[:, 2] == pytest.approx([0, 0.5, 0.866], abs=1e-3)


def test_flow_depth_change_and_mask_of_a_clip_are_exact(room_view):
    start = Pose.above_floor(1.0, 0)
    balls = [
        SceneObject([make_primitive(GREY, (0.4, 0.4, 0.4), shape="ball")]).at(x, 2, base=1.2) for x in (-0.5, -0.45)
    ]
    states = [SceneState(start, [balls[0]]), SceneState(start.translate(np.array([0, 0, 0.1])), [balls[1]])]
    last, clip_frame = render_clip(room_view, states, LIGHT)
    assert clip_frame.log_depth_change[10, 200] == pytest.approx(np.log(4.9 / 5), abs=1e-4)
    assert np.array_equal(clip_frame.changed[:84], clip_frame.view.depth[:84] < 2.5)
    before = cv2.remap(
        last.view.depth, make_pixel_grid(*clip_frame.changed.shape) + clip_frame.flow, None, cv2.INTER_LINEAR
    )
    miss = np.abs(np.log(clip_frame.view.depth / np.maximum(before, 0.01)) - clip_frame.log_depth_change)
    assert np.median(miss[clip_frame.tracked & clip_frame.changed]) < 0.002
    assert clip_frame.tracked.mean() > 0.95


def test_demo_clip_moves_and_loops_without_a_jump():
    frames = make_demo_frames()
    steps = [cv2.absdiff(a.rgb, b.rgb).mean() for a, b in zip(frames, frames[1:] + frames[:1], strict=True)]
    assert min(steps) > 3
    assert steps[-1] < 1.1 * max(steps[:-1])
    assert 2 < np.median(frames[0].depth) < 3.5
