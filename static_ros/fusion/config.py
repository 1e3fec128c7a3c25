"""Tunables of fusion. Sigmas, gates and residuals without a unit are in log depth, so 0.1 is about 10%.

View change is rotation in radians, plus twice the translation over the scene's depth, plus the change of log exposure.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class ScaleFilterConfig:
    network_sigma: float = 0.15
    view_change_constant: float = 0.05
    """The network's information decays by 1/e over this view change. Its scale improves as often as it worsens."""
    sensor_view_change_constant: float = 1.0
    time_constant_s: float = 30.0
    sensor_time_constant_s: float = 0.4
    """A sensor's new measurements replace its earlier ones at least this fast."""
    stationary_view_change: float = 0.01
    stationary_gate: float = 0.06
    """The largest step of the network's scale that is accepted at once while the camera is stationary."""
    max_gate_timeout_s: float = 30.0


@dataclass(frozen=True)
class DepthFilterConfig:
    view_change_constant: float = 0.3
    time_constant_s: float = 10.0
    nearer_gate: float = 0.1
    farther_gate: float = 0.12
    """Innovations at which the prior's weight is halved. An obstacle is accepted sooner than free space."""
    change_margin_px: int = 4
    """The prior is discarded this far around a photometric change: an untextured object changes only at its edges."""
    default_sigma: float = 0.15
    """For a model without an uncertainty output."""
    out_of_view_sigma: float = 0.3
    scale_variance_fraction: float = 0.45
    """The fraction of the network's variance that is common to the whole image."""
    observable_variance_fraction: float = 0.45
    """The fraction of the rest that sparse measurements can remove."""
    min_approach: float = 0.08
    """A surface is tracked as an obstacle after this decrease of log depth."""
    obstacle_range_m: float = 2.5
    ground_contact_ratio: float = 1.2
    """Its ground contact is about to leave the view within this ratio of the depth at the image's bottom edge."""
    obstacle_gate: float = 0.08
    obstacle_gate_range_m: float = 0.8
    """The innovation at which the network's weight is halved on a tracked obstacle, within that range."""


@dataclass(frozen=True)
class InterpolationConfig:
    """The covariance of the network's error: a sigma, and correlation lengths in x and y over z, and in log depth."""

    broad_term: tuple[float, float, float, float] = (0.1, 0.8, 0.8, 0.6)
    local_term: tuple[float, float, float, float] = (0.08, 0.12, 0.4, 0.2)
    nugget_sigma: float = 0.04
    max_trend: float = 0.2
    """The most that a linear trend may correct, since it is extrapolated to surfaces without samples."""
    near_range_m: float = 1.5
    """A larger scale fades out for surfaces that are nearer than this and than the samples,"""
    near_fade: float = 0.6
    """over this much log depth."""
    near_scale_allowance: float = 0.08
    """The increase of scale that applies at any depth."""


@dataclass(frozen=True)
class RangeConfig:
    noise_m: float = 0.02
    misalignment_rad: float = 0.02
    """Of clocks and extrinsics. On a depth edge it is a large error of depth."""
    far_ranges_m: tuple[float, float] = (7.0, 40.0)
    """For a planar scan and for a lidar: where a return adds 0.2 of noise, which grows steeply with depth.
    Errors along one distant line say little about the rest of the image."""
    min_range_m: float = 0.3
    """Nearer returns are often on the robot, and measure no scale."""
    safety_range_m: float = 0.9
    """Nearer returns are obstacles even if the scan is rejected."""
    max_age_s: float = 0.3
    sample_count: int = 48
    scale_sigma: float = 0.04
    max_log_scale: float = 0.8
    max_log_scale_without_mount: float = 0.5
    inlier_sigma: float = 0.12
    min_inlier_fraction: float = 0.45
    max_occluded_residual: float = 0.18
    """With a mount, a return that is farther than a near surface by more may be occluded by it."""
    override_residual: float = 0.22
    """A return that is this much nearer than the depth replaces it."""
    min_surface_width_rad: float = 0.07
    """A run of such returns of this width moves its whole surface."""


@dataclass(frozen=True)
class GroundPlaneConfig:
    residual_limits: tuple[float, float] = (-0.35, 0.17)
    """A horizontal plane that is nearer than these allow is the top of an object."""
    thickness: float = 0.04
    min_area_fraction: float = 0.04
    pitch_sigma_rad: float = 0.015
    scale_sigma: float = 0.08
    sample_count: int = 20


@dataclass(frozen=True)
class MotionStereoConfig:
    baseline_limits: tuple[float, float] = (0.02, 0.15)
    """The least and the preferred baseline, over the scene's depth."""
    min_feature_count: int = 20
    pixel_sigma_px: float = 0.5
    shape_sigma: float = 0.1
    trend_sigma: float = 0.08
    """Of the depth error's slopes along x, y and log depth."""
    max_sample_sigma: float = 0.15
    systematic_sigma: float = 0.06
    """Added to each feature, whose errors repeat from one keyframe to the next."""
    residual_limits: tuple[float, float] = (-0.6, 0.35)
    """A feature outside them is taken to move. One that moves with the robot appears too far."""
    sample_count: int = 80


@dataclass(frozen=True)
class OdometryConfig:
    rotation_sigma_rad: float = 0.006
    relative_sigma: float = 0.04
    """Of the rotation's angle, and of the translation's length and direction."""
    max_scale_sigma: float = 0.12
    rotation_gate_rad: float = 0.03
    relative_rotation_gate: float = 0.25
    slip_ratio: float = 1.35
    """Between the odometry's translation and the image's, once odometry has set the scale."""
    initial_slip_ratio: float = 2.8
    gate_timeout_s: float = 3.0
    """Slip that lasts longer is held to `initial_slip_ratio` again."""
    scale_time_constant_s: float = 20.0
    max_sensor_disagreement: float = 0.35
    max_network_disagreement: float = 0.5


@dataclass(frozen=True)
class ExtrinsicsConfig:
    measured_pitch_sigma_deg: float = 0.4
    rough_pitch_sigma_deg: float = 3.0
    rough_pitch_probability: float = 0.35
    input_error_probability: float = 0.03
    """Of a wrong sign, of radians, and of any other gross error, each."""
    max_source_log_odds: float = 4.5
    """No single source can overrule a given pitch, except towards a wrong sign or radians."""
    max_refinement_deg: float = 5.5
    line_intervals_s: tuple[float, float] = (0.15, 10.0)
    """Line detection runs at intervals that grow from the first to the second."""
    ground_sigma_deg: float = 3.0
    motion_sigma_deg: float = 1.2
    motion_segment: tuple[float, float] = (0.5, 8.0)
    """Metres or degrees for one measurement from motion."""
    height_ratio_limits: tuple[float, float] = (0.25, 6.0)
    smoothing_time_constant_s: float = 0.2


@dataclass(frozen=True)
class PriorModelConfig:
    shape_weight: float = 0.6
    scale_weight: float = 0.3
    scale_gate: float = 0.2
    """The disagreement in log scale that halves `scale_weight`."""
    scale_depth_range_m: tuple[float, float] = (1.0, 2.0)
    """`scale_weight` rises from 0 over these median depths: metric models overestimate depth at close range."""


@dataclass(frozen=True)
class FusionConfig:
    scale: ScaleFilterConfig = ScaleFilterConfig()
    depth: DepthFilterConfig = DepthFilterConfig()
    interpolation: InterpolationConfig = InterpolationConfig()
    range: RangeConfig = RangeConfig()
    ground_plane: GroundPlaneConfig = GroundPlaneConfig()
    motion_stereo: MotionStereoConfig = MotionStereoConfig()
    odometry: OdometryConfig = OdometryConfig()
    extrinsics: ExtrinsicsConfig = ExtrinsicsConfig()
    prior_model: PriorModelConfig = PriorModelConfig()
