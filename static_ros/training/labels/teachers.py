"""Runs teacher models on images without depth. Each prediction is cached in its own file, so labelling resumes."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from pathlib import Path

import cv2
import numpy as np
import torch
from tqdm import tqdm

from static_ros.camera import Camera, Size, resize_image
from static_ros.data.scene import FrameFiles
from static_ros.errors import InputError
from static_ros.io.images import read_rgb
from static_ros.io.results import write_npy
from static_ros.model.checkpoint import SHIPPED_MODELS, resolve_model_path
from static_ros.model.controls import controls
from static_ros.model.hub_model import HubDepthModel, load_depth_model
from static_ros.model.network import StaticNetwork
from static_ros.model.storage import load_network
from static_ros.training.compilation import optimise_encoder_for_gpu

GPU_BATCH_SIZE, IO_THREADS = 32, 4
MAX_STORED_SIDE = 384


def is_checkpoint(model: str) -> bool:
    """Whether `model` names static_ros weights, and not a `transformers` model."""
    return model in SHIPPED_MODELS or model.endswith(".safetensors")


class CachedTeacher:
    """Predictions are float16 inverse depth. A checkpoint's are in 1/m for the image's own lens, and 0 in the sky."""

    def __init__(self, model: str, cache_directory: Path, encoder_folder: Path | None = None) -> None:
        self.name, self._encoder_folder = model, encoder_folder
        identity = resolve_model_path(model).read_bytes() if is_checkpoint(model) else model.encode()
        self.directory = cache_directory / hashlib.sha256(identity).hexdigest()[:16]
        self._device = "cuda" if torch.cuda.is_available() else "cpu"

    @property
    def is_metric(self) -> bool:
        return (self.directory / "metric").exists()

    def read_prediction(self, frame: FrameFiles) -> np.ndarray:
        return cv2.resize(np.load(self._get_path(frame)).astype(np.float32), frame.camera.size)

    def predict_missing(self, frames: Sequence[FrameFiles]) -> None:
        """Must run in the main process: forked loader processes cannot use the GPU."""
        by_size = defaultdict(list)
        for frame in frames:
            if not self._get_path(frame).exists():
                by_size[self._get_input_size(frame.camera)].append(frame)
        step = GPU_BATCH_SIZE if self._device == "cuda" else 1
        batches = [(size, each[i : i + step]) for size, each in by_size.items() for i in range(0, len(each), step)]
        with ThreadPoolExecutor(IO_THREADS) as pool:
            for size, batch in tqdm(batches, f"labelling with {self.name}", disable=None if batches else True):
                images = np.stack(list(pool.map(partial(_read_resized, size=size), batch)))
                predictions = self._predict(images, [frame.camera.resized(*size) for frame in batch])
                list(pool.map(self._write_prediction, batch, predictions))

    def unload(self) -> None:
        vars(self).pop("_model", None)

    @cached_property
    def _model(self) -> StaticNetwork | HubDepthModel:
        model: StaticNetwork | HubDepthModel
        if is_checkpoint(self.name):
            model = load_network(resolve_model_path(self.name), self._encoder_folder)
            if self._device == "cuda":
                optimise_encoder_for_gpu(model, bfloat16=False)
        else:
            model = load_depth_model(self.name)
        self.directory.mkdir(parents=True, exist_ok=True)
        if isinstance(model, StaticNetwork) or model.is_metric:
            (self.directory / "metric").touch()
        return model.to(self._device)

    def _get_path(self, frame: FrameFiles) -> Path:
        return self.directory / f"{frame.image.stem}.npy"

    def _get_input_size(self, camera: Camera) -> Size:
        model = self._model
        return (model.config.input_size if isinstance(model, StaticNetwork) else model.get_input_size)(*camera.size)

    @torch.no_grad()
    def _predict(self, images: np.ndarray, cameras: list[Camera]) -> np.ndarray:
        model, batch = self._model, torch.from_numpy(images).to(self._device)
        bfloat16 = self._device == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        with torch.autocast(self._device, torch.bfloat16, bfloat16):
            if isinstance(model, StaticNetwork):
                inputs = torch.from_numpy(np.stack([controls(camera, carry=False) for camera in cameras]))
                normalised = model.normalise(batch)
                prediction = model.decode(model.encode(normalised, inputs.to(self._device)), normalised)
                inverse_depth = (torch.exp(-prediction.log_depth) * (prediction.sky_logit < 0))[:, 0]
            else:
                inverse_depth = model(batch)
                if not model.is_metric:  # Some relative outputs exceed the range of float16.
                    inverse_depth = inverse_depth / (inverse_depth.abs().amax((1, 2), keepdim=True) + 1e-30)
        if not inverse_depth.isfinite().all():
            raise InputError(f"The teacher {self.name} predicts NaN or infinity")
        return inverse_depth.float().cpu().numpy()

    def _write_prediction(self, frame: FrameFiles, inverse_depth: np.ndarray) -> None:
        scale = min(1.0, MAX_STORED_SIDE / max(inverse_depth.shape))
        size = round(inverse_depth.shape[1] * scale), round(inverse_depth.shape[0] * scale)
        write_npy(self._get_path(frame), cv2.resize(inverse_depth, size).astype(np.float16))


def _read_resized(frame: FrameFiles, size: Size) -> np.ndarray:
    return resize_image(read_rgb(frame.image), size)
