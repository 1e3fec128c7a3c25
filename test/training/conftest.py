import json

import numpy as np
import pytest
import yaml

from static_ros.camera import Camera
from static_ros.io.images import write_png
from static_ros.training.synthesis.meshes import Material, SceneObject, make_primitive
from static_ros.training.synthesis.props import AssetSampler
from static_ros.training.synthesis.render import Light, render_objects, render_sky
from static_ros.training.synthesis.textures import Textures
from static_ros.training.synthesis.view import Pose
from static_ros.training.synthesis.world import RayCaster

CAMERA = Camera.from_hfov(224, 168, 65)


@pytest.fixture(scope="session")
def assets():
    rng = np.random.default_rng(0)
    return AssetSampler(Textures([render_sky(CAMERA, Pose(), rng).rgb], rng))


@pytest.fixture(scope="session")
def room_view(assets):
    """Renders a floor, a wall at 5 m and a box at 3 m from any pose."""
    surface = Material(np.ones(3), assets.textures.packages[0], 2.0)
    parts = [
        make_primitive(surface, (40, 0.2, 40), base=-0.2),
        make_primitive(surface, (40, 20, 0.2), z=5.1),
        make_primitive(surface, (1, 1, 1), z=3.5),
    ]
    ray_caster = RayCaster([SceneObject(parts)])

    def render(pose, camera=CAMERA):
        rng = np.random.default_rng(0)
        return render_objects(render_sky(camera, pose, rng), ray_caster, Light.sun(rng))[0]

    return render


@pytest.fixture(scope="session")
def scene_directory(tmp_path_factory, room_view):
    root = tmp_path_factory.mktemp("scene")
    for name in ("rgb", "depth"):
        (root / name).mkdir()
    for index in range(12):
        view = room_view(Pose.above_floor(1.4, 12, yaw=index))
        write_png(root / f"rgb/{index}.png", view.rgb)
        write_png(root / f"depth/{index}.png", np.uint16(1000 * view.depth.clip(0, 60)))
    CAMERA.to_yaml(root / "camera.yaml")
    (root / "scene.json").write_text(json.dumps({"fps": 30, "depth_units_per_metre": 1000, "max_depth": 10}))
    return root


@pytest.fixture
def write_recipe(tmp_path, tiny_config):
    def write(*stages, **changes):
        common = {"steps": 6, "batch_size": 2, "learning_rate": 2e-3, "averaging": 0.5, "rendered_share": 0.2}
        common["rendered_places"] = 1
        augmentation = {"other_mount": 0.3, "other_lens": 0.3, "obstacles": 0.3, "close_up": 0.2}
        recipe = {
            "model": tiny_config.model_dump(mode="json"),
            "mixed_precision": "no",
            "sources": [{"held_out": 0.25, "augmentation": augmentation}],
            "stages": [{"name": f"stage{index}", **common, **stage} for index, stage in enumerate(stages)],
        }
        path = tmp_path / "recipe.yaml"
        path.write_text(yaml.safe_dump(recipe | changes))
        return str(path)

    return write
