"""Named configurations of the one network."""

from static_ros.model.config import EncoderConfig, ModelConfig, TemporalConfig

DEFAULT = ModelConfig(
    encoder=EncoderConfig(
        kind="dinov2",
        architecture={"hidden_size": 384, "num_hidden_layers": 12, "num_attention_heads": 6, "image_size": 518},
        pretrained="facebook/dinov2-small",
        sha256="ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
    ),
    temporal=TemporalConfig(ms_window=4, sns_window=8, memory_s=0.5, surprise_allowance=1.6, motion_source="tracker"),
    input_sizes=((280, 224), (336, 196), (532, 168), (252, 252), (224, 280), (196, 336)),
    query_width=64,
    sam_widths=(160, 128, 64),
    sam_window=4,
    context_width=24,
    normal_width=16,
    head_width=24,
    uncertainty=True,
)

BASE = DEFAULT.model_copy(
    update={
        "encoder": EncoderConfig(
            kind="dinov2",
            architecture={"hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12, "image_size": 518},
            pretrained="facebook/dinov2-base",
            sha256="d73036b56966966d07975d696bde331762f37297e2f095de8cea0040c3aa0841",
            first_adapted_block=7,
        ),
        "input_sizes": ((364, 280), (420, 252), (644, 196), (308, 308), (280, 364), (252, 420)),
    }
)

PAPER = ModelConfig(
    encoder=EncoderConfig(
        kind="swinv2",
        architecture={
            "embed_dim": 192,
            "depths": [2, 2, 18, 2],
            "num_heads": [6, 12, 24, 48],
            "window_size": 16,
            "pretrained_window_sizes": [12, 12, 12, 6],
            "image_size": 256,
        },
        pretrained="microsoft/swinv2-large-patch4-window12to16-192to256-22kto1k-ft",
    ),
    temporal=TemporalConfig(attention_width=128, hidden_width=128, compensate_motion=False),
    input_sizes=((640, 480), (1216, 352)),
    query_width=512,
    sam_widths=(1024, 512, 256),
    context_width=256,
    normal_width=64,
    head_width=128,
)

PRESETS = {"default": DEFAULT, "base": BASE, "paper": PAPER}
