"""The paper's equations, on inputs whose answer is known."""

import math

import pytest
import torch
import torch.nn.functional as F

from static_ros.model.cross_frame import GatedFeatures
from static_ros.model.difference_mask import (
    DifferenceMask,
    compute_directional_variance,
    estimate_camera_motion_baseline,
)
from static_ros.model.embedder import make_pooling_matrix
from static_ros.model.fusion import Fusion
from static_ros.model.head import DepthHead
from static_ros.model.ms import MaskedStatic
from static_ros.model.sns import SurfaceNormalSimilarity
from static_ros.model.windows import WindowAttention
from static_ros.training.tasks.losses import (
    absolute_loss,
    edge_loss,
    flip_consistency_loss,
    mask_loss,
    normal_loss,
    silog,
)

ONE = torch.ones(1, 1, 12, 12)


def tilted(degrees):
    angle = math.radians(degrees)
    return torch.tensor([math.sin(angle), 0, -math.cos(angle)]).reshape(1, 3, 1, 1) * ONE


@pytest.mark.parametrize(("degrees", "variance"), [(0, 0), (60, 0.25), (90, 0.5), (180, 1)])
def test_equation_1_is_the_variance_of_two_normals(degrees, variance):
    assert torch.allclose(compute_directional_variance(tilted(0), tilted(degrees)), variance * ONE, atol=1e-6)


def test_the_baseline_is_the_most_frequent_variance_and_not_the_mean():
    variance = 0.01 * ONE
    variance[..., :3] = 0.6
    assert estimate_camera_motion_baseline(variance).item() == pytest.approx(0.01, rel=0.05)


def test_equation_2_ignores_a_turn_of_the_camera_and_marks_what_turned_more():
    other = tilted(25)
    other[..., 4:7, 4:7] = tilted(80)[..., 4:7, 4:7]
    module = DifferenceMask(2, 4)
    raw, _ = module(tilted(0), other, torch.zeros(1, 2, 12, 12))
    assert (raw[..., 4:7, 4:7] > 0.99).all()
    assert (raw > 0.01).sum() == 9
    raw.sum().backward()
    assert module.threshold_logit.grad != 0


@pytest.mark.parametrize(("rows", "columns"), [(8, 8), (6, 9)])
def test_window_attention_is_scaled_attention_within_each_window(rows, columns):
    query, key, value = torch.randn(3, 2, rows, columns, 6, generator=torch.Generator().manual_seed(0))
    result = WindowAttention(4, heads=2)(query, key, value)
    for top in range(0, rows, 4):
        for left in range(0, columns, 4):
            q, k, v, found = (
                each[:, top : top + 4, left : left + 4].reshape(2, -1, 2, 3).transpose(1, 2)
                for each in (query, key, value, result)
            )
            assert torch.allclose(found, F.scaled_dot_product_attention(q, k, v), atol=1e-5)


def test_equation_3_finds_a_moved_surface_and_only_inside_the_mask(tiny_config):
    module = SurfaceNormalSimilarity(tiny_config, 1)
    with torch.no_grad():
        for layer in (module.similarity.query, module.similarity.key):
            layer.weight.copy_(F.pad(10 * torch.eye(4), (8, 0)))
        module.refinement.keep.bias.fill_(30)
    context, other = torch.zeros(2, 1, 8, 12, 12)
    features, other_features = torch.zeros(2, 1, 4, 12, 12)
    features[0, 0, 1, 1] = other_features[0, 0, 3, 4] = 1
    other[0, 0, 3, 4] = 2.5
    mask = features[:, :1]
    dynamic = module((context + 1, features), (other, other_features), mask, 0 * ONE, ONE).features
    assert dynamic[0, 0, 1, 1].item() == pytest.approx(2.5, abs=1e-3)
    assert (dynamic * (1 - mask)).abs().max() == 0


def test_equation_4_finds_a_shifted_surface_and_blends_only_outside_the_mask(tiny_config):
    module = MaskedStatic(tiny_config, 1)
    with torch.no_grad():
        for layer in (module.attention.query, module.attention.key):
            layer.weight.copy_(F.pad(10 * torch.eye(4), (4, 0)))
        module.refinement.keep.bias.fill_(30)
    context, other, mask = torch.zeros(1, 8, 12, 12), torch.zeros(1, 8, 12, 12), 0 * ONE
    context[0, 5, 5, 5] = other[0, 5, 6, 7] = 1
    context[0, 0], other[0, 0, 6, 7], mask[..., :4] = 1, 3, 1
    static = module(context, other, mask, 0 * ONE, 0.5 * ONE).features
    assert static[0, 0, 5, 5].item() == pytest.approx(2, abs=1e-3)  # Its own place in the other frame would give 0.5.
    assert (static * mask).abs().max() == 0


def test_fusion_joins_the_two_areas():
    mask, context = (torch.arange(12) < 5) * ONE, torch.zeros(1, 8, 12, 12)
    video = Fusion(1, 4)(
        context, GatedFeatures(context + 1 - mask, 1 - mask), GatedFeatures(context + 3 * mask, mask), ONE
    )
    assert torch.allclose(video.features, 1 + 2 * mask)


def test_fusion_lends_a_correction_to_new_cells_but_never_adds_to_memory():
    fusion, context, history_weight = Fusion(1, 4), torch.zeros(1, 8, 12, 12), 0.9 * ONE
    fusion.shares[-1].bias.data.fill_(30)
    history_weight[..., 0] = 0
    video = fusion(
        context,
        GatedFeatures(context + history_weight, history_weight),
        GatedFeatures(context, 0 * history_weight),
        ONE,
    ).features[:, 0]
    assert video[..., 0].min() > 0.6
    assert video.max() <= 0.9 + 1e-6


@pytest.mark.parametrize(("bins", "length"), [(1, 5), (2, 7), (3, 8), (6, 8), (6, 4)])
def test_the_query_initialiser_pools_like_adaptive_pooling(bins, length):
    line = torch.arange(float(length)).square()
    assert torch.allclose(make_pooling_matrix(bins, length, line) @ line, F.adaptive_avg_pool1d(line[None], bins)[0])


def test_the_head_keeps_a_slope_straight_on_a_blank_image():
    context = torch.zeros(1, 8, 6, 6)
    context[:, 0] = 0.07 * torch.arange(6)
    head = DepthHead(8, 4, 7)
    head.guide.bias.data.zero_()
    log_depth, _ = head(context, torch.zeros(1, 3, 42, 42))
    assert torch.allclose(log_depth[0, 0, 20, 7:35].diff(), torch.tensor(0.01), atol=1e-5)


def test_silog_by_hand():
    error, weight = torch.tensor([[[[0.1, 0.3, 9.0]]]]), torch.tensor([[[[1.0, 1.0, 0.0]]]])
    assert silog(error, weight).item() == pytest.approx(10 * math.sqrt(0.05 - 0.85 * 0.04), rel=1e-3)


def test_the_normal_loss_and_equation_5_are_mean_squared_errors():
    assert normal_loss(tilted(0), tilted(90), ONE).item() == pytest.approx(2 / 3)
    raw = ONE.clone().requires_grad_()
    loss = mask_loss(raw, torch.zeros_like(ONE, requires_grad=True))
    loss.backward()
    assert loss.item() == 0.25
    assert raw.grad is None


def test_too_far_costs_more_than_too_near_and_edges_ignore_scale():
    large = torch.ones(1, 1, 30, 30)
    assert absolute_loss(0.1 * large, large) > absolute_loss(-0.1 * large, large)
    assert edge_loss(0.3 * large, large) == 0 < edge_loss(large.tril(), large)


def test_twins_agree_when_one_is_the_mirror_image_of_the_other():
    ramp = torch.arange(4.0).reshape(1, 1, 1, 4)
    weight = torch.ones(3, 1, 1, 4)
    assert flip_consistency_loss(torch.cat([ramp, 9 * ramp, ramp.flip(3)]), weight) == 0
    assert flip_consistency_loss(torch.cat([ramp, 9 * ramp, ramp]), weight).item() == pytest.approx(2)
