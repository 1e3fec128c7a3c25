import json

import pytest
import torch
import transformers

from static_ros.errors import InputError
from static_ros.model.hub_model import load_depth_model

BACKBONE = {"hidden_size": 16, "num_hidden_layers": 4, "num_attention_heads": 2, "out_indices": [1, 2, 3, 4]}
IMAGES = torch.randint(256, (2, 60, 80, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


def save_depth_anything(directory, **settings):
    torch.manual_seed(0)
    backbone = transformers.Dinov2Config(image_size=70, reshape_hidden_states=False, **BACKBONE)
    sizes = {"reassemble_hidden_size": 16, "neck_hidden_sizes": [4] * 4, "fusion_hidden_size": 8, "head_hidden_size": 4}
    config = transformers.DepthAnythingConfig(backbone_config=backbone, **sizes, **settings)
    transformers.DepthAnythingForDepthEstimation(config).save_pretrained(directory)


def test_metric_depth_is_returned_as_inverse_depth(tmp_path):
    save_depth_anything(tmp_path, depth_estimation_type="metric", max_depth=8)
    model = load_depth_model(tmp_path)
    assert (model.is_metric, model.max_depth, model.training_focal) == (True, 8, None)
    assert model.get_input_size(640, 480) == (84, 56)
    # An untrained sigmoid head predicts half of max_depth.
    assert torch.allclose(model(IMAGES), torch.full((2, 56, 84), 0.25), atol=0.01)


def test_preprocessor_config_sets_the_input_size(tmp_path):
    save_depth_anything(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text(json.dumps({"size": 42, "keep_aspect_ratio": False}))
    model = load_depth_model(tmp_path)
    assert (model.is_metric, model.max_depth) == (False, None)
    assert model(IMAGES).shape == (2, 42, 42)


def test_zoedepth_uses_its_indoor_head_when_the_router_votes_outdoor(tmp_path):
    torch.manual_seed(0)
    backbone = transformers.BeitConfig(image_size=96, intermediate_size=16, reshape_hidden_states=False, **BACKBONE)
    bins = [{"name": name, "n_bins": 8, "min_depth": 0.001, "max_depth": 10.0} for name in ("nyu", "kitti")]
    sizes = {"neck_hidden_sizes": [8] * 4, "fusion_hidden_size": 8, "bottleneck_features": 8}
    router = {"num_patch_transformer_layers": 4, "patch_transformer_hidden_size": 128}
    router |= {"patch_transformer_intermediate_size": 8, "patch_transformer_num_attention_heads": 1}
    config = transformers.ZoeDepthConfig(
        backbone_config=backbone, bin_configurations=bins, initializer_range=0.2, **sizes, **router
    )
    original = transformers.ZoeDepthForDepthEstimation(config).eval().requires_grad_(False)
    votes = original.metric_head.mlp_classifier.linear2.bias
    votes.copy_(torch.tensor([0, 1e6]))
    original.save_pretrained(tmp_path)
    pixels = torch.randn(1, 3, 96, 96)
    outdoor = original(pixels).predicted_depth
    votes.copy_(torch.tensor([1e6, 0]))
    model = load_depth_model(tmp_path)
    assert (model.max_depth, model.training_focal) == (10, pytest.approx(0.936, abs=1e-3))
    actual = model.model(pixels).predicted_depth
    assert torch.allclose(actual, original(pixels).predicted_depth, atol=1e-5)
    assert not torch.allclose(actual, outdoor, atol=1e-3)


def test_missing_and_non_depth_models_are_rejected(tmp_path):
    with pytest.raises(InputError, match=r"Cannot load the depth model .*absent"):
        load_depth_model(tmp_path / "absent")
    transformers.Dinov2Config().save_pretrained(tmp_path)
    with pytest.raises(InputError, match="dinov2, which is not a depth model"):
        load_depth_model(tmp_path)


def test_custom_code_is_not_executed(tmp_path):
    config = {"model_type": "custom_depth", "auto_map": {"AutoConfig": "custom.Config"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "custom.py").write_text(f"open({str(tmp_path / 'executed')!r}, 'w').close()")
    with pytest.raises(InputError, match="custom code"):
        load_depth_model(tmp_path)
    assert not (tmp_path / "executed").exists()
