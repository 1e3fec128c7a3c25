import numpy as np
import pytest

from static_ros.runtime.openvino_backend import create_config, get_core, import_openvino
from static_ros.runtime.openvino_int8 import create_int8_matmul, quantise, quantise_linear


@pytest.mark.parametrize("saturates", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_an_outlier_channel_does_not_coarsen_the_others(seed, saturates):
    rng = np.random.default_rng(seed)
    inputs, weights = rng.normal(0.5, 1, (200, 64)), rng.normal(0, 1, (64, 32))
    inputs[:, 0] *= 300
    weights[0] /= 300
    inputs[:, 1] = 2.0
    layer = quantise_linear(weights, inputs.min(0), inputs.max(0), saturates)
    levels = np.round((inputs - layer.low) / layer.step)
    assert levels.min() >= 0 and levels.max() <= 255
    pairs = layer.weights.astype(int).reshape(-1, 2, 32)
    max_sum = 255 * max(pairs.clip(min=0).sum(1).max(), -pairs.clip(max=0).sum(1).min())
    assert (max_sum < 2**15) == saturates
    error = levels @ layer.weights * layer.scale + layer.offset - inputs @ weights
    assert error.std() < 0.03 * (inputs @ weights).std()


@pytest.mark.parametrize(("widest", "is_quantised"), [(10, True), (100, False)])
def test_a_layer_with_one_very_wide_channel_stays_in_fp32(widest, is_quantised):
    ov = import_openvino()
    inputs = ov.opset13.parameter([1, 4, 8], np.float32)
    product = ov.opset13.matmul(inputs, np.ones((8, 8), np.float32), False, False, name="layer")
    model, high = ov.Model([product], [inputs]), np.float32([widest] + [1] * 7)
    quantise(ov, model, {"layer": np.stack([-high, high])}, saturates=False, bfloat16=False)
    assert any(node.get_type_name() == "FakeQuantize" for node in model.get_ordered_ops()) == is_quantised


def test_the_convolution_form_is_exact_at_full_range():
    """Inputs at their maximum would saturate a CPU without VNNI if the weights were scaled or paired wrongly."""
    ov, rng, ones = import_openvino(), np.random.default_rng(0), np.ones(64, np.float32)
    layer = quantise_linear(rng.choice([-1.0, 1.0, 0.1], (64, 32)), -ones, ones, saturates=True)
    inputs, levels = ov.opset13.parameter([1, 50, 64], np.float32), rng.choice([0, 255], (1, 50, 64))
    model = ov.Model([create_int8_matmul(ov, inputs, layer, as_convolution=True)], [inputs])
    actual = get_core().compile_model(model, "CPU", create_config(1))(np.float32(layer.low + levels * layer.step))[0]
    np.testing.assert_allclose(actual, levels @ layer.weights * layer.scale + layer.offset, atol=1e-3)
