"""Surface textures: cropped from images, procedural, or loaded with a mesh."""

import string
from collections.abc import Sequence

import cv2
import numpy as np

from static_ros.camera import resize_image

Rng = np.random.Generator
SIDE, LEVELS = 256, 7
LEVEL_SIDES = (SIDE >> np.arange(LEVELS)).astype(np.float32)
# Each mip level repeats its first row and column, so that bilinear sampling wraps around.
LEVEL_STARTS = np.cumsum(LEVEL_SIDES + 1) - LEVEL_SIDES - 1
TILES_PER_KIND = 128


class Texture:
    """A repeating, mipmapped texture."""

    def __init__(self, image: np.ndarray) -> None:
        self._levels = np.zeros((SIDE + 1, 2 * SIDE + LEVELS, 3), np.uint8)
        for side, start in zip(LEVEL_SIDES.astype(int), LEVEL_STARTS.astype(int), strict=True):
            image = resize_image(image, (side, side))
            self._levels[: side + 1, start : start + side + 1] = cv2.copyMakeBorder(image, 0, 1, 0, 1, cv2.BORDER_WRAP)

    def sample(self, uv: np.ndarray, footprint: np.ndarray) -> np.ndarray:
        """Nx3 colours at Nx2 coordinates. `uv` and each pixel's `footprint` are in texture repeats."""
        level = np.log2(np.clip(SIDE * footprint, 1, 2 ** (LEVELS - 1))).astype(np.intp)
        texels = (uv - np.floor(uv)) * LEVEL_SIDES[level, None]
        texels[:, 0] += LEVEL_STARTS[level]
        # OpenCV takes maps of under 32,768 pixels a side, so the list is folded into rows.
        folded = np.resize(texels.astype(np.float32), (-(-len(uv) // 256), 256, 2))
        return cv2.remap(self._levels, folded, None, cv2.INTER_LINEAR).reshape(-1, 3)[: len(uv)]  # type: ignore[call-overload]


class Textures:
    """The textures that primitives sample from."""

    def __init__(self, source_images: Sequence[np.ndarray], rng: Rng) -> None:
        def get_view() -> np.ndarray:
            return source_images[int(rng.integers(len(source_images)))]

        count = range(min(TILES_PER_KIND, 8 * len(source_images)))
        self.materials = [
            Texture(tile) for _ in count for tile in (make_procedural_tile(rng), crop_material_tile(rng, get_view()))
        ]
        self.images = [Texture(_sample_crop(rng, get_view(), rng.uniform(0.25, 0.8))) for _ in count]
        self.packages = [Texture(make_package_tile(rng, get_view())) for _ in count]


def sample_smooth_noise(rng: Rng, size: tuple[int, int], cells: tuple[int, int]) -> np.ndarray:
    return cv2.resize(rng.standard_normal(cells[::-1], np.float32), size, interpolation=cv2.INTER_CUBIC)


def make_procedural_tile(rng: Rng) -> np.ndarray:
    """Plaster, concrete, wood grain, planks or tiles."""
    stretch, roughness = int(rng.choice([1, 1, 8])), rng.choice([0.015, 0.045, 0.09])
    grain = sum(
        rng.uniform(0, roughness) * sample_smooth_noise(rng, (SIDE // 2, SIDE // 2), (cells, max(2, cells // stretch)))
        for cells in (4, 12, 40, 128)
    )
    shade = _mirror_tile(np.ones((SIDE // 2, SIDE // 2), np.float32) + grain)
    if rng.random() < 0.45:
        across, down = rng.choice([1, 2, 4, 8, 16], 2)
        shade *= rng.normal(1, rng.uniform(0, 0.12), (down, across)).repeat(SIDE // down, 0).repeat(SIDE // across, 1)
        joint = rng.uniform(0.45, 1.2)
        shade[:: SIDE // down] *= joint
        shade[:, :: SIDE // across] *= joint
    colour = rng.uniform(70, 220) * (1 + rng.normal(0.05, 0.1) * np.array([1, 0, -1]) + rng.normal(0, 0.03, 3))
    return (shade[..., None] * colour).clip(0, 255).astype(np.uint8)


def crop_material_tile(rng: Rng, source_image: np.ndarray) -> np.ndarray:
    """The most uniform of several random crops."""
    crops = [_sample_crop(rng, source_image, rng.uniform(0.12, 0.25)) for _ in range(5)]
    crop = min(crops, key=lambda each: resize_image(each, (4, 4)).std((0, 1)).sum() / (each.mean() + 10))
    # Normalise overexposed and underexposed crops to a plausible albedo.
    return _mirror_tile(cv2.convertScaleAbs(crop, alpha=np.clip(crop.mean(), 45, 185) / (crop.mean() + 1)))


def make_package_tile(rng: Rng, source_image: np.ndarray) -> np.ndarray:
    """Colour bands, an image and text, as on a food package or a book."""

    def colour() -> list[int]:
        return rng.choice([rng.integers(0, 256, 3), np.full(3, rng.choice([25, 235]))]).tolist()

    tile = np.full((SIDE, SIDE, 3), colour(), np.uint8)
    for _ in range(rng.integers(3)):
        cv2.rectangle(tile, (0, int(rng.integers(SIDE))), (SIDE, int(rng.integers(SIDE))), colour(), cv2.FILLED)
    side, (left, top) = int(rng.integers(60, 128)), rng.integers(0, 128, 2)
    tile[top : top + side, left : left + side] = resize_image(_sample_crop(rng, source_image, 0.3), (side, side))
    for _ in range(rng.integers(2, 9)):
        word, scale = "".join(rng.choice(list(string.ascii_letters), rng.integers(4, 14))), rng.uniform(0.55, 1.3) ** 2
        corner = int(rng.integers(90)), int(rng.integers(20, SIDE))
        cv2.putText(tile, word, corner, int(rng.integers(5)), scale, colour(), 1 + int(2 * scale), cv2.LINE_AA)
    return tile


def _sample_crop(rng: Rng, source_image: np.ndarray, fraction: float) -> np.ndarray:
    side = max(4, round(fraction * min(source_image.shape[:2])))
    top, left = rng.integers(0, np.array(source_image.shape[:2]) - side + 1)
    return np.ascontiguousarray(source_image[top : top + side, left : left + side])


def _mirror_tile(tile: np.ndarray) -> np.ndarray:
    return cv2.copyMakeBorder(tile, 0, tile.shape[0], 0, tile.shape[1], cv2.BORDER_REFLECT)
