"""Close-range views of real objects: zoomed crops of frames that are already near.

Few real frames are this near, so the network would otherwise associate close range with rendered images.
"""

import numpy as np

from static_ros.camera import Size
from static_ros.training.datasets.augmentation import crop_close_up
from static_ros.training.datasets.sources import MixedDataset
from static_ros.training.synthesis.textures import Rng
from static_ros.training.synthesis.view import RgbdView

MAX_MEDIAN_DEPTH_M, MAX_ATTEMPTS = 1.8, 20
# More zoom would make blur a cue for close range.
ZOOM_RANGE = (1.25, 2.4)


def sample_close_range_view(dataset: MixedDataset, size: Size, rng: Rng) -> RgbdView:
    """Rejection sampling on the median depth; after MAX_ATTEMPTS the last frame is used."""
    for _ in range(MAX_ATTEMPTS):
        source = dataset.sample_source(rng)
        source_view = source.get_view(int(rng.choice(source.training))).crop_border(source.source.augmentation.border)
        if np.median(source_view.depth[::8, ::8]) < MAX_MEDIAN_DEPTH_M:
            break
    view = crop_close_up(source_view, size, rng, ZOOM_RANGE)
    return view.flip_horizontally() if rng.random() < 0.5 else view
