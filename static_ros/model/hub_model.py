"""Loads a `transformers` depth model from the Hugging Face hub or a directory. Code from the hub is never executed."""

import json
import math
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError
from torch import Tensor, nn

from static_ros.errors import InputError, import_optional
from static_ros.model.network import IMAGENET_MEAN, IMAGENET_STD

PREPROCESSOR_FILE = "preprocessor_config.json"
MIN_METRIC_DEPTH = 0.01
# Depth Pro outputs inverse depth over focal length, so it counts as relative.
METRIC_MODEL_TYPES = {"zoedepth", "glpn", "tipsv2_dpt"}
UNSUPPORTED_MODEL_TYPES = {"chmv2": "predicts canopy height", "prompt_depth_anything": "needs a depth image as input"}
# ZoeDepth learnt NYUv2's white image border. Reflection padding moves the resulting artefacts out of the image.
ZOEDEPTH_PADDING = 32
# NYUv2's focal length over the square root of its image area.
NYU_FOCAL = 519 / math.sqrt(640 * 480)

_HALF = (0.5, 0.5, 0.5)
# Values for the keys that preprocessor_config.json omits. The image processors themselves would need torchvision.
_DEFAULT_PREPROCESSING: dict[str, dict[str, Any]] = {
    "zoedepth": {"image_mean": _HALF, "image_std": _HALF, "size": {"width": 512, "height": 384}},
    "dpt": {"image_mean": _HALF, "image_std": _HALF, "size": 384, "keep_aspect_ratio": False},
    "depth_pro": {"image_mean": _HALF, "image_std": _HALF, "size": 1536, "keep_aspect_ratio": False},
    "glpn": {"do_normalize": False, "size": {"width": 640, "height": 480}},
}


class HubDepthModel(nn.Module):
    """Maps uint8 [B, H, W, 3] RGB to float32 inverse depth [B, h, w] over the same field of view.

    If `is_metric`, the unit is 1/m for the model's training lens. Otherwise scale and shift are unknown.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, model: Any, preprocessing: dict[str, Any]) -> None:
        super().__init__()
        config = model.config
        backbone = getattr(config, "backbone_config", None) or config
        self.model = model
        self.is_metric = (
            config.model_type in METRIC_MODEL_TYPES or getattr(config, "depth_estimation_type", None) == "metric"
        )
        # ZoeDepth states a range and a data set for each head; other models state only a range.
        head = getattr(config, "bin_configurations", [{"max_depth": getattr(config, "max_depth", None)}])[0]
        self.max_depth: float | None = head["max_depth"] if self.is_metric else None
        self.training_focal = NYU_FOCAL if head.get("name") == "nyu" else None
        settings = _DEFAULT_PREPROCESSING.get(config.model_type, {}) | preprocessing
        size = settings.get("size") or getattr(backbone, "image_size", 518)
        width, height = (size["width"], size["height"]) if isinstance(size, dict) else (size, size)
        self._padding = ZOEDEPTH_PADDING if config.model_type == "zoedepth" else 0
        self._nominal_size: tuple[int, int] = width - 2 * self._padding, height - 2 * self._padding
        self._keep_aspect_ratio = settings.get("keep_aspect_ratio", True)
        self._size_multiple = 14 if getattr(backbone, "patch_size", None) == 14 else 32
        normalises = settings.get("do_normalize", True)
        for name, default, identity in (("mean", IMAGENET_MEAN, 0.0), ("std", IMAGENET_STD, 1.0)):
            values = settings.get(f"image_{name}", default) if normalises else identity
            self.register_buffer(name, torch.tensor(values).reshape(1, -1, 1, 1), persistent=False)

    def get_input_size(self, width: int, height: int) -> tuple[int, int]:
        """The (width, height) to which `forward` resizes an image. Images of that size are not resized again."""
        if not self._keep_aspect_ratio:
            return self._nominal_size
        scale = math.sqrt(math.prod(self._nominal_size) / (width * height))
        multiple = self._size_multiple
        columns, rows = (max(2, round(side * scale / multiple)) for side in (width, height))
        return columns * multiple, rows * multiple

    def forward(self, images: Tensor) -> Tensor:
        # The cast comes first because TensorRT cannot transpose uint8.
        pixels = images.float().permute(0, 3, 1, 2) / 255
        width, height = self.get_input_size(images.shape[2], images.shape[1])
        if not self._is_native_size(images):
            pixels = F.interpolate(pixels, (height, width), mode="bilinear", antialias=True)
        pixels, padding = (pixels - self.mean) / self.std, self._padding
        if padding:
            pixels = F.pad(pixels, (padding,) * 4, mode="reflect")
        output = self.model(pixel_values=pixels).predicted_depth.float()
        if padding:
            output = output[:, padding:-padding, padding:-padding]
        return 1 / output.clamp(min=MIN_METRIC_DEPTH) if self.is_metric else output

    def _is_native_size(self, images: Tensor) -> bool:
        """Rounding makes `get_input_size` of its own result differ by up to one multiple."""
        height, width = images.shape[1:3]
        tolerance = self._size_multiple * self._keep_aspect_ratio
        return all(
            abs(side - target) <= tolerance and (side == target or side % self._size_multiple == 0)
            for side, target in zip((width, height), self.get_input_size(width, height), strict=True)
        )


class _ZoeDepthIndoorHead(nn.Module):
    """ZoeDepth's first (NYUv2) metric head alone. Its router votes once per batch, and cannot be exported."""

    def __init__(self, heads: Any) -> None:
        super().__init__()
        self.heads, self.bins = heads, heads.bin_configurations[0]

    def forward(self, outconv_activation: Tensor, bottleneck: Tensor, feature_blocks: list[Tensor], **_: Any) -> Any:
        heads, name = self.heads, self.bins["name"]
        features = heads.conv2(bottleneck)
        centres, embedding = heads.seed_bin_regressors[name](features)[1], heads.seed_projector(features)
        if heads.bin_centers_type in ("normed", "hybrid2"):
            centres = (centres - self.bins["min_depth"]) / (self.bins["max_depth"] - self.bins["min_depth"])
        for projector, attractor, block in zip(heads.projectors, heads.attractors[name], feature_blocks, strict=True):
            previous_embedding, embedding = embedding, projector(block)
            centres, depths = attractor(embedding, centres, previous_embedding, interpolate=True)
        depths, embedding = (
            F.interpolate(maps, outconv_activation.shape[2:], mode="bilinear", align_corners=True)
            for maps in (depths, embedding)
        )
        probabilities = heads.conditional_log_binomial[name](outconv_activation, embedding)
        return (probabilities * depths).sum(1, keepdim=True), None


def load_depth_model(source: str | Path) -> HubDepthModel:
    """`source` is a hub id or a directory. The model is returned on the CPU, in float32 and in eval mode."""
    transformers = import_optional("transformers", "prior")
    directory = Path(source).expanduser()
    name = str(directory if directory.is_dir() else source)
    try:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        if type(config) not in transformers.MODEL_FOR_DEPTH_ESTIMATION_MAPPING:
            raise ValueError(f"its model_type is {config.model_type}, which is not a depth model")
        if config.model_type in UNSUPPORTED_MODEL_TYPES:
            raise ValueError(f"{config.model_type} {UNSUPPORTED_MODEL_TYPES[config.model_type]}")
        preprocessing = _read_preprocessing(name)  # Before the weights, so that a failed request costs no long load.
        model, report = transformers.AutoModelForDepthEstimation.from_pretrained(
            name, config=config, trust_remote_code=False, output_loading_info=True
        )
        # The first fusion layer of a DPT neck has an unused branch, which some published checkpoints omit.
        if missing := sorted(key for key in report["missing_keys"] if "layers.0.residual_layer1" not in key):
            raise ValueError(f"it is not a complete depth model: {len(missing)} tensors are missing, as {missing[0]}")
        if len(getattr(config, "bin_configurations", ())) > 1:
            model.metric_head = _ZoeDepthIndoorHead(model.metric_head)
        return HubDepthModel(model.float(), preprocessing).eval().requires_grad_(False)
    except Exception as error:  # transformers, safetensors and the hub's HTTP client each raise their own types.
        raise InputError(f"Cannot load the depth model {source}: {error}") from error


def _read_preprocessing(name: str) -> dict[str, Any]:
    try:
        path = Path(name) / PREPROCESSOR_FILE if Path(name).is_dir() else Path(hf_hub_download(name, PREPROCESSOR_FILE))
        return {key: value for key, value in json.loads(path.read_bytes()).items() if value is not None}
    except (EntryNotFoundError, FileNotFoundError):
        return {}
