"""The `paper` preset's encoder: Swin Transformer V2 (Liu and others, 2022), trained whole."""

from pathlib import Path

from torch import Tensor, nn

from static_ros.errors import import_optional
from static_ros.model.config import EncoderConfig


class Swinv2Encoder(nn.Module):
    """Images in; feature maps at strides 32, 16 and 8 out."""

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.config = config
        transformers = import_optional("transformers", "train")
        architecture = transformers.Swinv2Config(**config.architecture, out_features=["stage2", "stage3", "stage4"])
        self.backbone = transformers.Swinv2Backbone(architecture)
        self.widths = tuple(reversed(self.backbone.channels))

    def forward(self, image: Tensor, camera_features: Tensor) -> list[Tensor]:
        return list(reversed(self.backbone(image).feature_maps))

    def get_pretrained_names(self) -> set[str]:
        """None stay out of checkpoints, since all are trained."""
        return set()

    def load_pretrained(self, directory: Path | str | None = None) -> None:
        if self.config.pretrained:
            source = directory or self.config.pretrained
            self.backbone = type(self.backbone).from_pretrained(source, config=self.backbone.config)
