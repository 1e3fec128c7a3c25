"""What users rely on of the shipped weights, on the demo image, which they never trained on."""

from dataclasses import replace

import numpy as np
import pytest

from static_ros.camera import Camera, Mount
from static_ros.estimator import DepthEstimator
from static_ros.evaluation.demo_clip import DEMO_MOUNT, load_demo_view, make_demo_frames
from static_ros.metrics import Limits, accuracy, compute_video_atc
from static_ros.model.checkpoint import SHIPPED_MODELS, read_checkpoint
from static_ros.training.recipe import read_recipe
from static_ros.training.synthesis import scenes
from static_ros.training.synthesis.meshes import Material, SceneObject, make_primitive
from static_ros.training.synthesis.props import CARDBOARD, AssetSampler
from static_ros.training.synthesis.render import Light, render_objects, render_sky
from static_ros.training.synthesis.sensor import CameraSensorModel
from static_ros.training.synthesis.textures import Textures
from static_ros.training.synthesis.view import Pose
from static_ros.training.synthesis.world import RayCaster

LIGHT = Light(np.array([120, -240, -120]))


@pytest.fixture(scope="module", params=["fp32", "int8"])
def compiled(request):
    """GPUs run floats, so those are tested on every CPU. INT8 is tested where it is what a user gets."""
    if request.param == "int8" and not DepthEstimator(backend="openvino").backend_name.endswith("int8"):
        pytest.skip("this CPU has no fast INT8")
    return DepthEstimator(backend="openvino", precision=request.param)


@pytest.fixture
def estimator(compiled):
    compiled.reset()
    compiled.temporal, compiled.mount = "carried", None
    return compiled


@pytest.fixture(scope="module")
def demo_view():
    return load_demo_view()


@pytest.fixture(scope="module")
def props(demo_view):
    return AssetSampler(Textures([demo_view.rgb], np.random.default_rng(0)))


@pytest.fixture(scope="module")
def frames():
    return make_demo_frames()


def process_stream(estimator, images, camera, fps=30):
    estimator.reset()
    return [estimator.process(image, camera, index / fps) for index, image in enumerate(images)]


@pytest.mark.parametrize(("model", "megabytes"), [("small", 16), ("base", 40)])
def test_the_weights_fit_their_budget_and_are_their_recipes_model(model, megabytes):
    assert SHIPPED_MODELS[model].stat().st_size <= megabytes * 1_000_000
    recipe, config = (
        read_recipe("photos_small" if model == "small" else model),
        read_checkpoint(SHIPPED_MODELS[model]).config,
    )
    assert config == recipe.model.model_copy(update={"depth_calibration": config.depth_calibration})
    assert bool(config.depth_calibration) == any(stage.calibrate_depth for stage in recipe.stages)


def test_base_measures_the_demo_with_calibrated_uncertainty(frames):
    frame = frames[0]
    result = DepthEstimator("base", "torch", mount=DEMO_MOUNT).process(frame.rgb, frame.camera, 0)
    assert accuracy(result.depth, frame.depth, Limits(10))["abs_rel"] < 0.25
    assert 0.03 < np.median(result.uncertainty) < 0.5


def test_a_box_that_the_robot_drives_up_to_never_reads_too_far(estimator, props):
    rng, camera = np.random.default_rng(3), Camera.from_hfov(560, 378, 65)
    floor, wall = (
        make_primitive(props.material(rng), (20, 0.2, 20), base=-0.2),
        make_primitive(props.material(rng), (20, 3, 0.2), z=4),
    )
    box = SceneObject([make_primitive(Material(CARDBOARD), (0.5, 0.5, 0.4), z=0.2)])
    world, estimator.mount = RayCaster([box, SceneObject([floor, wall])]), Mount(0.4, 8)
    for index, distance in enumerate(np.arange(1.3, 0.2, -0.06)):
        pose = Pose.above_floor(0.4, 8).translate(np.array([0, 0, -distance]))
        view, owner = render_objects(render_sky(camera, pose, rng), world, LIGHT)
        depth = estimator.process(view.rgb, camera, index / 10).depth
        assert np.mean((depth > 1.25 * view.depth + 0.05)[owner == 0]) < 0.1


def test_the_demo_is_accurate_and_more_consistent_than_single_frames(estimator, frames):
    images, limits, scores = [frame.rgb for frame in frames[:20]], Limits(10), {}
    estimator.mount = DEMO_MOUNT
    for mode in ("off", "pair", "carried"):
        estimator.temporal = mode
        depths = [result.depth for result in process_stream(estimator, images, frames[0].camera)]
        scores[mode] = compute_video_atc(images, depths, limits)
        assert accuracy(depths[-1], frames[19].depth, limits)["abs_rel"] < 0.25
    assert scores["carried"] < scores["pair"] < scores["off"]
    assert scores["carried"] < 0.6 * scores["off"]


def test_a_centre_crop_gives_about_the_same_depth(estimator, demo_view):
    crop = demo_view.crop_border(0.12)
    full, part = (process_stream(estimator, [view.rgb], view.camera)[0].depth for view in (demo_view, crop))
    full = replace(demo_view, depth=full, camera=demo_view.camera.resized(*full.shape[::-1])).crop_border(0.12).depth
    assert np.median(part) == pytest.approx(np.median(full), rel=0.12)  # Ignoring the lens would be 24% off.


@pytest.mark.parametrize("fps", [30, 5])
def test_a_static_noisy_scene_does_not_flicker_at_an_exposure_step(estimator, demo_view, fps):
    rng = np.random.default_rng(0)
    images = [CameraSensorModel(noise=4).capture(demo_view.rgb, rng, 1.0 if index < 10 else 1.1) for index in range(14)]
    results = process_stream(estimator, images, demo_view.camera, fps)
    assert np.abs(np.diff(np.log([result.depth for result in results[5:]]), axis=0)).mean((1, 2)).max() < 0.006
    assert max(result.mask.mean() for result in results) < 0.02


CAMOUFLAGED = pytest.mark.xfail(reason="a box that shows a picture of what it hides is read as that", strict=True)


@pytest.mark.parametrize(
    ("surface", "max_depth_m"),
    [("printed", 1.1), ("cardboard", 1.9), pytest.param("camouflaged", 2.9, marks=CAMOUFLAGED)],
)
def test_a_box_that_appears_is_detected_at_once_without_ghosting(estimator, demo_view, props, surface, max_depth_m):
    """The box hangs in the air a metre away. A plain one gives no hint of its size, so it may read farther."""
    material = {
        "printed": Material(np.ones(3), props.textures.packages[1], 0.3),
        "cardboard": Material(CARDBOARD),
        "camouflaged": Material(np.array([0.6, 1.2, 1.6]), props.textures.images[0], 0.3),
    }[surface]
    with_box, owner = render_objects(
        demo_view,
        RayCaster([SceneObject([make_primitive(material, (0.2, 0.2, 0.2))]).at(0.03, 1.1, base=-0.02)]),
        LIGHT,
    )
    estimator.output_size, kept_size = 0, estimator.output_size
    alone = process_stream(estimator, [with_box.rgb], demo_view.camera)[0]
    *_, before, appeared, _, _, gone = process_stream(
        estimator, [demo_view.rgb] * 8 + [with_box.rgb] * 3 + [demo_view.rgb], demo_view.camera
    )
    estimator.output_size = kept_size

    def get_box_depth(result):
        return np.median(result.depth[owner == 0])

    assert get_box_depth(alone) < min(0.7 * get_box_depth(before), max_depth_m)
    assert get_box_depth(appeared) < 1.05 * get_box_depth(alone)
    assert appeared.mask[owner == 0].mean() > 0.7
    assert get_box_depth(gone) == pytest.approx(get_box_depth(before), rel=0.05)


def test_a_clip_that_loops_keeps_its_scale(estimator, frames):
    scales = [
        np.median(estimator.process(frame.rgb, frame.camera, index / 15).depth[::4, ::4])
        for index, frame in enumerate(frames[::2] * 5)
    ]
    first, second, *_, last = np.reshape(scales, (5, -1)).mean(axis=1)
    assert last == pytest.approx(first, rel=0.02) and last == pytest.approx(second, rel=0.005)


def test_the_sky_is_beyond_range_and_the_mount_sets_the_scale(estimator, demo_view, props):
    rng, camera = np.random.default_rng(1), demo_view.camera.from_hfov(640, 480, 70)
    view = scenes.build_yard(props, rng).view(camera, Pose.above_floor(0.4, 3))
    estimator.mount = view.pose.mount
    result = process_stream(estimator, [view.rgb], camera)[0]
    assert np.isposinf(result.depth[view.depth > 300]).mean() > 0.8
    assert np.isfinite(result.depth[view.depth < 10]).mean() > 0.995
    assert np.median((result.depth / view.depth)[view.compute_floor_mask()]) == pytest.approx(1, abs=0.05)
    assert np.median(result.normals[view.compute_floor_mask()] @ -view.pose.rotation[1]) > 0.99


def test_black_white_and_noise_give_no_depth_and_keep_the_state(estimator, demo_view):
    noise = np.random.default_rng(0).integers(0, 256, demo_view.rgb.shape, np.uint8)
    first, *blind, last = process_stream(
        estimator, [demo_view.rgb, 0 * noise, 0 * noise + 255, noise, demo_view.rgb], demo_view.camera
    )
    assert all(result.blind and np.isnan(result.depth).all() for result in blind)
    assert np.allclose(last.depth, first.depth, rtol=0.02)
