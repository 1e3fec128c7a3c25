"""Refines the camera's pitch by a histogram filter, with the given mount as a strong prior.

A network that is given a mount predicts the floor where that mount puts it, so its floor proves nothing. Three sources
are independent of the mount: vanishing points, the floor as predicted without the mount, and the robot's motion.
"""

import math
from dataclasses import replace

import numpy as np

from static_ros.camera import Camera, Mount
from static_ros.fusion.config import ExtrinsicsConfig
from static_ros.fusion.vanishing_points import compute_pitch_log_likelihood
from static_ros.geometry.ground_plane import DEFAULT_PITCH_DEG, MAX_TILT_WITHOUT_PITCH_DEG, fit_ground_plane
from static_ros.geometry.se3 import IDENTITY, to_rotation_vector

# Degrees from the given pitch, so that the estimate holds while a pan-tilt head moves.
OFFSETS_DEG = np.arange(-90, 90.1, 0.25)
# Measurements of one source are correlated, so their mean counts as at most this many.
MAX_EFFECTIVE_SAMPLE_COUNT, SMOOTHING_WEIGHT = 2.0, 0.15
TYPICAL_PITCH_DEG, TYPICAL_PITCH_SIGMA_DEG = 10.0, 20.0
# Hysteresis on the posterior probability of a decision.
ACCEPT_PROBABILITY, REVOKE_PROBABILITY = 0.75, 0.5
MIN_GROUND_FRACTION, MAX_GROUND_ROLL_DEG = 0.08, 8.0
# A larger step of the given mount, after it has been constant, is a new setting.
MAX_PITCH_STEP_DEG, MAX_HEIGHT_RATIO = 2.0, 1.2


class ExtrinsicsEstimator:
    """Works in the roll-compensated view."""

    def __init__(self, config: ExtrinsicsConfig) -> None:
        self._config, self._given, self._stamp, self._is_given_constant = config, Mount(), -math.inf, True
        self._reset_estimate()

    def _reset_estimate(self) -> None:
        self.has_new_mount = True
        """Whether the given mount has changed in kind or by a step since `estimate_mount`."""
        self.error: str | None = None
        """Why the given height or pitch is rejected, if so."""
        self._sources: dict[str, tuple[int, np.ndarray]] = {}
        self._segment, self._line_delay_s, self._line_interval_s = IDENTITY, 0.0, self._config.line_intervals_s[0]
        self._ground_distance_m: float | None = None
        self._has_checked_ground = self._is_pitch_known = self._is_contradicted = False
        self._offset_deg: float | None = None
        self._target_offset_deg, self._is_posterior_stale = 0.0, True

    def set_given_mount(self, given: Mount | None) -> None:
        given, last = given or Mount(), self._given
        is_same_kind = (given.height is None, given.pitch is None) == (last.height is None, last.pitch is None)
        height_ratio = (given.height or 1) / (last.height or 1)
        is_step = abs((given.pitch or 0) - (last.pitch or 0)) > MAX_PITCH_STEP_DEG
        is_step |= not 1 / MAX_HEIGHT_RATIO < height_ratio < MAX_HEIGHT_RATIO
        if not is_same_kind or (is_step and self._is_given_constant):
            self._reset_estimate()
        self._is_given_constant = not is_same_kind or given.pitch == last.pitch
        if not self._is_given_constant:
            self._segment = IDENTITY  # A camera that tilts does not move horizontally.
        self._given = given

    @property
    def needs_ground_check(self) -> bool:
        """Whether the network should run once without the mount."""
        return self._given.height is not None and not self._has_checked_ground

    def add_prediction_without_mount(self, inverse_depth: np.ndarray, camera: Camera) -> None:
        self._has_checked_ground, origin_deg = True, self._given.pitch or 0.0
        if self._given.height is None:
            return
        plane = fit_ground_plane(
            inverse_depth, camera, Mount(None, max(origin_deg, DEFAULT_PITCH_DEG)).down, MAX_TILT_WITHOUT_PITCH_DEG
        )
        if plane is None or plane.area_fraction < MIN_GROUND_FRACTION:
            return
        seen = Mount.from_down(plane.down)
        if seen.pitch is not None and abs(plane.down[0]) < math.sin(math.radians(MAX_GROUND_ROLL_DEG)):
            self._ground_distance_m = plane.height
            self._add_pitch("ground", seen.pitch, self._config.ground_sigma_deg + 0.1 * abs(seen.pitch))

    def estimate_mount(self, rgb: np.ndarray, camera: Camera, stamp: float, step: np.ndarray | None) -> Mount | None:
        """The mount for the network, with height and pitch, or None. `step` is the motion since the last call."""
        config, given = self._config, self._given
        elapsed_s, self._stamp = max(stamp - self._stamp, 0.0), stamp
        self.has_new_mount = False
        if given.height is None:
            return None
        origin_deg = given.pitch or 0.0
        self._line_delay_s -= elapsed_s or config.line_intervals_s[0]
        if self._line_delay_s <= 0:
            self._line_delay_s = self._line_interval_s
            self._line_interval_s = min(4 * self._line_interval_s, config.line_intervals_s[1])
            self._add_measurement("lines", compute_pitch_log_likelihood(rgb, camera, origin_deg + OFFSETS_DEG))
        if step is not None:
            self._add_motion(step)
        if self._is_posterior_stale:
            self._update_posterior()

        height_error = self._find_height_error(given.height)
        self.error = height_error or (self._describe_pitch_error(origin_deg) if self._is_contradicted else None)
        if height_error or ((given.pitch is None or self._is_contradicted) and not self._is_pitch_known):
            self._offset_deg = None
            return None
        target = self._target_offset_deg
        last = target if self._offset_deg is None else self._offset_deg
        self._offset_deg = target + (last - target) * math.exp(-elapsed_s / config.smoothing_time_constant_s)
        return replace(given, pitch=min(max(origin_deg + self._offset_deg, -90), 90))

    def _add_motion(self, step: np.ndarray) -> None:
        """A ground robot rotates about the vertical and translates horizontally."""
        self._segment = step @ self._segment
        rotation, translation = np.degrees(to_rotation_vector(self._segment)), self._segment[:3, 3]
        length_m, angle_deg = self._config.motion_segment
        if math.hypot(*rotation) > angle_deg:
            rise, run, is_usable = rotation[2], rotation[1], abs(rotation[0]) < 0.1 * abs(rotation[1])
        elif math.hypot(*translation) > length_m:
            rise, run, is_usable = -translation[1], translation[2], abs(translation[0]) < abs(translation[2])
        else:
            return
        if is_usable:
            self._add_pitch("motion", math.degrees(math.atan(rise / run)), self._config.motion_sigma_deg)
        self._segment = IDENTITY

    def _add_pitch(self, source: str, pitch_deg: float, sigma_deg: float) -> None:
        offset_deg = pitch_deg - (self._given.pitch or 0.0)
        self._add_measurement(source, -0.5 * np.square((OFFSETS_DEG - offset_deg) / sigma_deg))

    def _add_measurement(self, source: str, log_likelihood: np.ndarray) -> None:
        """Any measurement may be an outlier, which bounds its odds."""
        bounded = np.logaddexp(log_likelihood - log_likelihood.max(), -self._config.max_source_log_odds)
        count, mean = self._sources.get(source, (0, bounded))
        self._sources[source] = count + 1, mean + max(1 / (count + 1), SMOOTHING_WEIGHT) * (bounded - mean)
        self._is_posterior_stale = True

    def _update_posterior(self) -> None:
        config, given_deg = self._config, self._given.pitch
        log_posterior = np.log(self._compute_prior() + 1e-12)
        for count, mean in self._sources.values():
            weighted = min(math.sqrt(count), MAX_EFFECTIVE_SAMPLE_COUNT) * (mean - mean.max())
            log_posterior += np.logaddexp(weighted, -config.max_source_log_odds - 1)
        posterior = np.exp(log_posterior - log_posterior.max()) * (np.abs(OFFSETS_DEG + (given_deg or 0)) <= 90)
        posterior /= posterior.sum()
        # The mean of the main mode alone, so that a distant second mode does not bias it.
        in_mode = np.abs(OFFSETS_DEG - OFFSETS_DEG[posterior.argmax()]) < config.max_refinement_deg
        self._target_offset_deg = float(np.average(OFFSETS_DEG[in_mode], weights=posterior[in_mode]))
        contradiction = posterior[np.abs(OFFSETS_DEG) > config.max_refinement_deg].sum() * (given_deg is not None)
        self._is_contradicted = contradiction > _get_threshold(self._is_contradicted)
        self._is_pitch_known = posterior[in_mode].sum() > _get_threshold(self._is_pitch_known or self._is_contradicted)
        if (
            given_deg is not None
            and not self._is_contradicted
            and abs(self._target_offset_deg) > config.max_refinement_deg
        ):
            self._target_offset_deg = 0.0
        self._is_posterior_stale = False

    def _compute_prior(self) -> np.ndarray:
        config, given_deg = self._config, self._given.pitch
        if given_deg is None:
            return _compute_gaussian(TYPICAL_PITCH_DEG, TYPICAL_PITCH_SIGMA_DEG)
        errors = [_compute_gaussian(pitch - given_deg, 1.5) for pitch in _list_input_errors(given_deg).values()]
        prior = (1 - config.rough_pitch_probability) * _compute_gaussian(0, config.measured_pitch_sigma_deg)
        prior += config.rough_pitch_probability * _compute_gaussian(0, config.rough_pitch_sigma_deg)
        return prior + config.input_error_probability * (sum(errors) + _compute_gaussian(0, TYPICAL_PITCH_SIGMA_DEG))

    def _find_height_error(self, height_m: float) -> str | None:
        distance_m, (low, high) = self._ground_distance_m, self._config.height_ratio_limits
        if distance_m is None or low < distance_m / height_m < high:
            return None
        return (
            f"the camera's height of {height_m:g} m is rejected: the image shows a floor about {distance_m:.2g} m "
            "below it. Height is in metres."
        )

    def _describe_pitch_error(self, given_deg: float) -> str:
        seen_deg = given_deg + self._target_offset_deg
        hints = [hint for hint, pitch in _list_input_errors(given_deg).items() if abs(pitch - seen_deg) < 3]
        message = f"the camera's pitch of {given_deg:.3g} degrees is rejected: the image shows about {seen_deg:.0f}."
        return " ".join([message, *hints])


def _list_input_errors(given_deg: float) -> dict[str, float]:
    """The true pitch under each common input error, by the hint that names it."""
    return {"Pitch is positive looking down.": -given_deg, "Pitch is in degrees, not radians.": math.degrees(given_deg)}


def _compute_gaussian(mean_deg: float, sigma_deg: float) -> np.ndarray:
    return np.exp(-0.5 * np.minimum(np.square((OFFSETS_DEG - mean_deg) / sigma_deg), 100)) / sigma_deg


def _get_threshold(is_accepted: bool) -> float:
    return REVOKE_PROBABILITY if is_accepted else ACCEPT_PROBABILITY
