from itertools import pairwise

import cv2
import numpy as np
import pytest
import torch

from static_ros.camera import Camera, Mount
from static_ros.errors import InputError
from static_ros.model.camera_encoding import encode_camera
from static_ros.model.config import EncoderConfig
from static_ros.model.controls import controls
from static_ros.model.flow import downsample_to_grey
from static_ros.model.network_motion import CameraMotion
from static_ros.model.presets import PAPER
from static_ros.model.step import SKY_LOGIT, StreamingStep
from static_ros.model.storage import create_network

SMALL_SWIN = PAPER.model_copy(
    update={
        "encoder": EncoderConfig(
            kind="swinv2",
            architecture={"embed_dim": 8, "depths": [1] * 4, "num_heads": [1] * 4, "window_size": 2, "image_size": 64},
        ),
        "input_sizes": ((96, 64),),
        "query_width": 8,
        "sam_widths": (16, 16, 16),
        "context_width": 8,
    }
)


def texture(width, height, seed=0):
    coarse = np.random.default_rng(seed).integers(0, 255, (height // 10, width // 10, 3), np.uint8)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)


def inputs(size, interval=0.1, carry=False):
    frames = [torch.from_numpy(np.roll(texture(*size), shift, 1))[None] for shift in (0, 2, 4)]
    return frames, torch.from_numpy(controls(Camera.from_hfov(*size, 60), Mount(1, 10), interval, carry))[None]


@pytest.fixture(params=["default", "paper"])
def network(request, random_network, tiny_config):
    return random_network(
        tiny_config.model_copy(update={"uncertainty": True}) if request.param == "default" else SMALL_SWIN
    )


@torch.no_grad()
def test_the_streaming_step_agrees_with_the_pair_forward(network):
    size = network.config.input_sizes[0]
    frames, settings = inputs(size)
    step = StreamingStep(network, size)
    state = step(frames[0], inputs(size, 0.0)[1], torch.zeros(step.state_shape))[-1]
    for last, frame in pairwise(frames):
        inverse_depth, normals, mask, *uncertainty, state = step(frame, settings, state)
        prediction, fused = network(last, frame, settings)[1]
        expected = torch.exp(-prediction.log_depth) * (prediction.sky_logit < SKY_LOGIT)
        assert torch.allclose(inverse_depth, expected[:, 0], atol=1e-4)
        assert torch.allclose(normals, prediction.normals.permute(0, 2, 3, 1), atol=1e-3)
        assert torch.allclose(mask, fused.mask_logit.sigmoid()[:, 0], atol=1e-3)
        if network.config.uncertainty:
            assert torch.allclose(uncertainty[0], prediction.log_uncertainty.exp()[:, 0], atol=1e-4)


@torch.no_grad()
def test_only_carried_state_remembers_past_the_last_frame(random_network):
    step = StreamingStep(random_network(), (112, 84))

    def third_depth(first_seed, interval, carry):
        frames, settings = inputs((112, 84), interval, carry)
        state = torch.zeros(step.state_shape)
        for frame in [torch.from_numpy(texture(112, 84, first_seed))[None], *frames[1:]]:
            depth, *_, state = step(frame, settings, state)
        return depth

    assert torch.equal(third_depth(0, 0.0, True), third_depth(1, 0.0, True))
    assert torch.equal(third_depth(0, 0.1, False), third_depth(1, 0.1, False))
    assert not torch.allclose(third_depth(0, 0.1, True), third_depth(1, 0.1, True), atol=1e-6)


def test_gradients_reach_every_trained_part(network):
    frames, settings = inputs(network.config.input_sizes[0])
    outputs = network(frames[0], frames[1], settings)
    sum(each.square().mean() for prediction, _ in outputs for each in prediction if each is not None).backward()
    trained = {name: each.grad for name, each in network.named_parameters() if each.requires_grad}
    assert [name for name, gradient in trained.items() if gradient is None or not gradient.any()] == []


@pytest.mark.parametrize(("shift", "zoom"), [(0, 1.0), (9, 1.0), (0, 1.04), (-5, 0.97)])
def test_camera_motion_recovers_a_pan_and_an_approach(shift, zoom):
    camera, last = Camera.from_hfov(280, 224, 60), texture(280, 224)
    matrix = cv2.getRotationMatrix2D((camera.cx, camera.cy), 0, zoom) + np.array([[0, 0, shift], [0, 0, 0]])
    now = cv2.warpAffine(last, matrix, camera.size, borderMode=cv2.BORDER_REFLECT)
    greys = [downsample_to_grey(torch.from_numpy(each).permute(2, 0, 1)[None] / 255, 32, 40) for each in (now, last)]
    settings = torch.from_numpy(controls(camera))[None]
    view = encode_camera(settings, 32, 40, 7)
    motion = CameraMotion()(*greys, torch.ones(1, 1, 32, 40), view, settings[:, :2, None, None] / 7)
    assert 7 * motion.flow[0, 0, 12:20, 16:24].mean() == pytest.approx(-shift / zoom, abs=0.4)
    assert motion.log_depth_change.median() == pytest.approx(-np.log(zoom), abs=0.004)


@torch.no_grad()
def test_the_encoder_equals_transformers_dinov2(tmp_path, tiny_config):
    from transformers import Dinov2Config, Dinov2Model

    torch.manual_seed(0)
    theirs = Dinov2Model(Dinov2Config(**tiny_config.encoder.architecture, layerscale_value=0.7)).eval()
    theirs.save_pretrained(tmp_path)
    config = tiny_config.model_copy(update={"encoder": tiny_config.encoder.model_copy(update={"pretrained": "a/b"})})
    ours, seen, image = create_network(config, tmp_path).encoder, [], torch.randn(1, 3, 84, 112)
    ours.blocks[-1].register_forward_hook(lambda _, __, tokens: seen.append(tokens))
    ours(image, torch.zeros(1, 7, 12, 16))
    assert torch.allclose(theirs.layernorm(seen[0]), theirs(image).last_hidden_state, atol=1e-4)

    pinned = config.model_copy(update={"encoder": config.encoder.model_copy(update={"sha256": "0" * 64})})
    with pytest.raises(InputError, match="SHA-256"):
        create_network(pinned, tmp_path)
