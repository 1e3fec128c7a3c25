import pytest

from static_ros.model.config import EncoderConfig, ModelConfig, TemporalConfig

TINY = ModelConfig(
    encoder=EncoderConfig(
        kind="dinov2",
        architecture={"hidden_size": 32, "num_hidden_layers": 4, "num_attention_heads": 2, "image_size": 70},
        taps=(1, 2, 3, 4),
        first_adapted_block=2,
        adapter_rank=2,
        neck_widths=(16, 16, 8),
    ),
    temporal=TemporalConfig(attention_width=4, hidden_width=8, ms_window=4, sns_window=6),
    input_sizes=((112, 84), (168, 56), (84, 112)),
    query_width=8,
    sam_widths=(16, 16, 16),
    sam_window=4,
    context_width=8,
    normal_width=4,
    head_width=8,
)


@pytest.fixture(scope="session")
def tiny_config():
    return TINY


@pytest.fixture(scope="session")
def random_network():
    """Builds a network whose every layer is live: fresh ones start several at zero."""
    import torch

    from static_ros.model.adapters import LoRALinear
    from static_ros.model.network import StaticNetwork

    def build(config=TINY):
        torch.manual_seed(0)
        network = StaticNetwork(config).eval()
        for parameter in network.parameters():
            if not parameter.any():
                parameter.data.normal_(0, 0.05)
        for module in network.modules():
            if isinstance(module, LoRALinear):
                module.input_min.fill_(-4)
                module.input_max.fill_(4)
        return network

    return build


@pytest.fixture(scope="session")
def tiny_weights(tmp_path_factory, random_network):
    from static_ros.model.storage import save_network

    path = tmp_path_factory.mktemp("weights") / "tiny.safetensors"
    save_network(random_network(), path)
    return path


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests neither read nor fill the user's cache of compiled models."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STATIC_ROS_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield
