"""The per-pixel filter on log inverse depth, whose variance is the published uncertainty.

The state is propagated by the keyframe warp, and fused with each new measurement by covariance intersection. Where the
two disagree beyond a gate, the measurement replaces the state, except on a tracked obstacle: once an object's ground
contact has left the view, one image no longer shows its distance, but its expansion does. There a farther measurement
fails the gate instead.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

from static_ros.fusion import bilateral_grid
from static_ros.fusion.config import DepthFilterConfig
from static_ros.fusion.interpolation import DenseMeasurement
from static_ros.fusion.maps import MIN_INVERSE_DEPTH, DenseMaps, Prediction
from static_ros.fusion.scale_filter import ScaleFilter, compute_update_weight
from static_ros.tracking.tracking_image import KERNEL_3X3, get_size
from static_ros.tracking.warping import KeyframeWarp

# A surface whose normal is within about 35 degrees of up is taken for floor.
MAX_OBSTACLE_NORMAL_COSINE = 0.8
# An obstacle is gone where this fraction of the window has changed. A line along its boundary is not enough.
REMOVAL_FRACTION, REMOVAL_WINDOW = 0.45, (9, 9)
MAX_APPROACH, MIN_DEPTH_M = 1.5, 0.1
MIN_OVERLAP_FRACTION = 0.05
# The fraction of its neighbours, plus a count in each grid cell, that makes a pixel part of an obstacle.
MIN_OBSTACLE_VOTE, MIN_OBSTACLE_CELL_COUNT = 0.4, 0.5


class DepthState(NamedTuple):
    """Maps at the filter's size, but for `normals`."""

    log_depth: np.ndarray
    variance: np.ndarray
    approach: np.ndarray
    """The decrease of log depth that has been tracked on each surface."""
    obstacle_mask: np.ndarray
    """uint8."""
    normals: np.ndarray


class DepthPrior(NamedTuple):
    """The state in the current view."""

    state: DepthState
    valid_mask: np.ndarray


class DepthFilter:
    def __init__(self, config: DepthFilterConfig) -> None:
        self._config = config
        self._state: DepthState | None = None
        self._maps: DenseMaps | None = None
        self._update_count = 0

    def propagate_maps(self, warp: KeyframeWarp) -> DenseMaps:
        """The output for a frame between keyframes."""
        maps = self._maps
        assert maps is not None
        uncertainty = maps.uncertainty
        if uncertainty is not None:
            minimum = warp.out_of_view_mask * np.float32(self._config.out_of_view_sigma)
            uncertainty = np.maximum(warp.warp_map(uncertainty), minimum)
        mask = cv2.resize(warp.in_view_residual_mask, get_size(maps.mask), interpolation=cv2.INTER_AREA)
        inverse_depth, normals = warp.warp_inverse_depth(maps.inverse_depth), warp.warp_normals(maps.normals)
        return DenseMaps(inverse_depth, normals, mask / np.float32(255), uncertainty)

    def propagate_state(self, warp: KeyframeWarp, gravity_direction: np.ndarray) -> DepthPrior | None:
        state, config = self._state, self._config
        if state is None:
            return None
        size, residual_mask = get_size(state.log_depth), warp.in_view_residual_mask
        change = cv2.resize(np.log(warp.field.inverse_depth_ratio), size)
        log_depth = np.maximum(warp.warp_map(state.log_depth) - change, math.log(MIN_DEPTH_M))
        normals = warp.warp_normals(state.normals)
        change_mask = cv2.morphologyEx(residual_mask, cv2.MORPH_OPEN, KERNEL_3X3)
        change_mask = cv2.dilate(change_mask, KERNEL_3X3, iterations=config.change_margin_px) | residual_mask
        valid_mask = (change_mask == 0) & ~warp.out_of_view_mask

        is_present = cv2.blur(residual_mask, REMOVAL_WINDOW) < 255 * REMOVAL_FRACTION
        approach = warp.warp_map(state.approach) + cv2.resize(warp.field.approach, size)
        approach = approach.clip(0, MAX_APPROACH) * is_present
        obstacle_mask = (approach > config.min_approach) & (log_depth < math.log(config.obstacle_range_m))
        if obstacle_mask.any():
            is_upright = cv2.resize(normals @ -gravity_direction.astype(np.float32), size) < MAX_OBSTACLE_NORMAL_COSINE
            is_new = is_upright & (log_depth < log_depth[-2] + math.log(config.ground_contact_ratio))
            obstacle_mask &= is_new | warp.warp_map(state.obstacle_mask, cv2.INTER_NEAREST).view(bool)
        propagated = DepthState(
            log_depth, warp.warp_map(state.variance), approach, obstacle_mask.view(np.uint8), normals
        )
        return DepthPrior(propagated, valid_mask)

    def update_depth(
        self,
        prior: DepthPrior | None,
        prediction: Prediction,
        measurement: DenseMeasurement,
        scale_filter: ScaleFilter,
        scale_step: float,
        view_change: float,
        elapsed_s: float,
    ) -> DenseMaps:
        """`scale_step` is the scale filter's update, which moves the whole prior."""
        config, maps, size = self._config, prediction.maps, prediction.camera.size
        sigma = np.float32(config.default_sigma) if maps.uncertainty is None else cv2.resize(maps.uncertainty, size)
        variance = np.square(sigma) * (1 - config.observable_variance_fraction * measurement.support)
        state = DepthState(measurement.log_depth, variance, 0 * variance, np.zeros(size[::-1], np.uint8), maps.normals)
        if prior is None:
            self._update_count = 0
        else:
            weight = compute_update_weight(
                view_change, elapsed_s, self._update_count, config.view_change_constant, config.time_constant_s
            )
            weights = np.maximum(scale_filter.get_sensor_weight(elapsed_s) * measurement.support, weight)
            state = self._fuse_states(prior, scale_step, state, weights)
        self._state, self._update_count = state, self._update_count + 1

        # The finest detail stays the network's own, since warping blurs the state.
        factors = cv2.resize(np.exp(prediction.log_depth - state.log_depth), get_size(maps.inverse_depth))
        remaining = 1 - config.scale_variance_fraction * (1 - scale_filter.variance_ratio)
        uncertainty = None if maps.uncertainty is None else np.sqrt(state.variance * remaining)
        inverse_depth = np.maximum(maps.inverse_depth, MIN_INVERSE_DEPTH) * factors
        self._maps = DenseMaps(inverse_depth, state.normals, maps.mask, uncertainty)
        return self._maps

    def _fuse_states(
        self, prior: DepthPrior, scale_step: float, measured: DepthState, weights: np.ndarray
    ) -> DepthState:
        config, state = self._config, prior.state
        innovation = measured.log_depth - state.log_depth - scale_step
        normalized = np.maximum(innovation / config.farther_gate, innovation / -config.nearer_gate)
        kept = _compute_gate_weight(normalized) * prior.valid_mask * (1 - weights) / state.variance
        gain = weights / (weights + kept * measured.variance + 1e-9)
        normals = measured.normals
        if state.obstacle_mask.any():
            # An obstacle does not follow the scale filter, which the network's error on it would move too.
            state = _segment_obstacles(state, measured.log_depth, config)
            offset = measured.log_depth - state.log_depth
            is_held = state.obstacle_mask.view(bool) & (offset > -config.nearer_gate)
            accepted = _compute_gate_weight(offset / _compute_obstacle_gate(state.log_depth, config))
            gain = np.where(is_held, weights * accepted + (1 - weights) * gain * accepted**8, gain)
            innovation = np.where(is_held, offset, innovation)
            # Where the network has lost an obstacle, its normals are those of the floor that it predicts instead.
            is_lost = cv2.resize(is_held * (1 - accepted), get_size(normals)) > 0.9
            normals = np.where(is_lost[..., None], state.normals, normals)
        log_depth = measured.log_depth - (1 - gain) * innovation
        variance = state.variance + gain * (measured.variance - state.variance + (1 - gain) * np.square(innovation))
        is_same_surface = np.abs(gain * innovation) < 2 * config.nearer_gate
        return DepthState(log_depth, variance, state.approach * is_same_surface, state.obstacle_mask, normals)


def predict_log_scale(prior: DepthPrior, prediction: Prediction) -> float | None:
    """The interquartile mean of the prior's log depth minus the network's. None if they hardly overlap."""
    grid = np.s_[1::3, 1::3]
    mask = prior.valid_mask[grid] & prediction.valid_mask[grid] & (prior.state.obstacle_mask[grid] == 0)
    differences = np.sort((prior.state.log_depth[grid] - prediction.log_depth[grid])[mask])
    quartile = len(differences) // 4
    return float(differences[quartile : -quartile or None].mean()) if mask.mean() > MIN_OVERLAP_FRACTION else None


def _segment_obstacles(state: DepthState, measured: np.ndarray, config: DepthFilterConfig) -> DepthState:
    """Gives tracked obstacles that the network reads too far the boundaries that the network sees.

    Warping erodes them and leaves fragments, but the network still finds the edges of an object that it misplaces. So
    each pixel follows the majority of the pixels around it that have a similar predicted depth, unless its own prior
    confirms that depth.
    """
    is_tracked = state.obstacle_mask.view(bool)
    is_lost = is_tracked & (measured - state.log_depth > _compute_obstacle_gate(state.log_depth, config))
    if not is_lost.any():
        return state
    votes = cv2.merge(
        [np.ones_like(measured), is_tracked.astype(np.float32), is_lost.astype(np.float32), is_lost * state.log_depth]
    )
    grid = bilateral_grid.splat_grid(votes[::2, ::2], measured[::2, ::2])
    count, tracked_count, lost_count, depth_sum = cv2.split(bilateral_grid.slice_grid(grid, measured))
    is_confirmed = np.abs(measured - state.log_depth) < config.nearer_gate
    majority = MIN_OBSTACLE_VOTE * count + MIN_OBSTACLE_CELL_COUNT
    joins = (lost_count > majority) & ~is_confirmed & ~is_lost
    return state._replace(
        log_depth=np.where(joins, depth_sum / np.maximum(lost_count, 1e-6), state.log_depth),
        approach=np.where(joins, np.maximum(state.approach, 2 * config.min_approach), state.approach),
        obstacle_mask=(joins | (is_tracked & (~is_lost | (tracked_count > majority)))).view(np.uint8),
    )


def _compute_obstacle_gate(log_depth: np.ndarray, config: DepthFilterConfig) -> np.ndarray:
    """It widens with distance, where the network sees enough context to correct its own earlier estimate."""
    return config.obstacle_gate * np.maximum(np.exp(2 * log_depth) / config.obstacle_gate_range_m**2, 1)


def _compute_gate_weight(normalized_innovation: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.square(np.square(normalized_innovation)))
