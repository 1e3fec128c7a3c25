"""Encoded clips: the cached inputs and targets for training the temporal modules."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from static_ros.model.context import LOG_DEPTH
from static_ros.model.controls import CARRY
from static_ros.model.frame import FrameFeatures
from static_ros.model.motion import Motion
from static_ros.model.network import StaticNetwork
from static_ros.model.recurrent_state import RecurrentState
from static_ros.model.temporal import Fused, TemporalModules
from static_ros.tracking.clip_motion import track_clip
from static_ros.training.datasets.clips import Clip
from static_ros.training.datasets.samples import make_sample, stack
from static_ros.training.synthesis.clips import ClipFrame
from static_ros.training.synthesis.textures import sample_smooth_noise

MOTION_WIDTHS = [2 if name.endswith("flow") else 1 for name in Motion._fields]


class ClipFeatures(NamedTuple):
    """Maps are [time, C, h, w] on the feature grid; a batch adds a first axis."""

    controls: Tensor
    context: Tensor
    normal_features: Tensor
    motion: Tensor
    own_log_depth: Tensor  # the frame's own estimate, before flicker was added
    log_depth: Tensor
    weight: Tensor
    flow: Tensor
    log_depth_change: Tensor
    tracked: Tensor
    changed: Tensor
    changes_known: Tensor


@torch.no_grad()
def encode_clip(network: StaticNetwork, clip: Clip, flicker: float, rng: np.random.Generator) -> ClipFeatures:
    """`flicker` scales noise added to the log depth, because predictions flicker less on training scenes."""
    cell, device = network.config.encoder.cell, network.mean.device
    samples = stack([make_sample(clip_frame.view, cell, interval=clip.interval) for clip_frame in clip.clip_frames])
    controls = samples.controls.to(device)
    frames = network.encode(network.normalise(samples.image.to(device)), controls)
    frames = frames._replace(context=frames.context.float(), normal_features=frames.normal_features.float())
    own = frames.context[:, LOG_DEPTH].clone()
    length, _, rows, columns = own.shape
    frames.context[:, LOG_DEPTH] += flicker * _sample_flicker(length, (columns, rows), rng).to(device)
    views, inverse_depths = (
        [clip_frame.view for clip_frame in clip.clip_frames],
        torch.exp(-own[:, 0]).float().cpu().numpy(),
    )
    tracked = track_clip([view.rgb for view in views], inverse_depths, views[0].camera, clip.interval)
    tracker_motion = torch.from_numpy(tracked).to(device)
    motion = torch.cat(network.temporal.measure_motion(frames, frames.grey.roll(1, 0), controls, tracker_motion), 1)
    truth = torch.stack([_pool_ground_truth(clip_frame, cell) for clip_frame in clip.clip_frames])
    encoded = (each.cpu() for each in (frames.context, frames.normal_features, motion, own))
    labels = samples.cell_log_depth, samples.cell_weight, *truth.split([2, 1, 1, 1], 1)
    return ClipFeatures._make([samples.controls[0], *encoded, *labels, torch.tensor(float(clip.changes_known))])


def get_motion(clips: ClipFeatures, time: int) -> Motion:
    return Motion._make(clips.motion[:, time].split(MOTION_WIDTHS, 1))


def roll_out(temporal: TemporalModules, clips: ClipFeatures, carry: Tensor) -> Iterator[Fused]:
    """Each frame of a batch after its first, as the streaming step would fuse it."""
    controls = clips.controls.clone()
    controls[:, CARRY] = carry
    batch, length, _, rows, columns = clips.context.shape
    unused_grey = clips.context.new_zeros(batch, 1, 2 * rows, 2 * columns)
    frames = [FrameFeatures(clips.context[:, t], clips.normal_features[:, t], unused_grey) for t in range(length)]
    state = RecurrentState.of(frames[0]).state()
    for t in range(1, length):
        motion = get_motion(clips, t)
        if not temporal.config.temporal.compensate_motion:
            motion = motion._replace(flow=0 * motion.flow, log_depth_change=0 * motion.log_depth_change)
        fused = temporal(frames[t], state, controls, motion)
        state = fused.state
        yield fused


def _sample_flicker(length: int, size: tuple[int, int], rng: np.random.Generator) -> Tensor:
    def one() -> np.ndarray:
        return (
            rng.normal(0, 0.7)
            + 0.6 * sample_smooth_noise(rng, size, (3, 3))
            + 0.4 * sample_smooth_noise(rng, size, (9, 7))
        )

    noise = [one()]
    for _ in range(length - 1):
        noise.append(0.5 * noise[-1] + 0.87 * one())
    return torch.from_numpy(np.stack(noise)).float()[:, None]


def _pool_ground_truth(clip_frame: ClipFrame, cell: int) -> Tensor:
    maps = np.dstack([clip_frame.flow / cell, clip_frame.log_depth_change, clip_frame.tracked, clip_frame.changed])
    return F.avg_pool2d(torch.from_numpy(maps).permute(2, 0, 1), cell)
