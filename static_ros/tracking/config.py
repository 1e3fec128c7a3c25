"""Tunables of tracking. Pixels are those of a `TrackingImage`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TrackerConfig:
    feature_spacing_px: int = 16
    """Each cell of this size holds at most one feature."""
    min_corner_response: float = 1e-5
    klt_window_px: tuple[int, int] = (8, 12)
    pyramid_level_count: int = 3
    ransac_trial_count: int = 24
    min_inlier_count: int = 12
    """With fewer inliers, tracking is lost."""
    min_inlier_fraction: float = 0.3
    """With fewer, the features are tracked again without the motion prediction."""
    inlier_threshold_px: tuple[float, float] = (0.3, 2.0)
    """Bounds on the threshold, which adapts to the reprojection errors."""
    max_track_error_px: float = 4.0
    """A track with a larger reprojection error ends at the next keyframe."""
    max_prediction_interval_s: float = 0.5
    """Constant velocity is not extrapolated over a longer gap."""


@dataclass(frozen=True)
class ObjectMotionConfig:
    max_range_m: float = 2.5
    min_inlier_count: int = 6
    klt_window_px: tuple[int, int] = (8, 24)
    """Tall, because texture is magnified at close range, and narrow, so that it fits on a leg or a post."""
    min_depth_change: float = 0.012
    """The fraction of its depth by which the object must approach, per pixel of inlier threshold."""
    depth_margin: float = 1.2
    """The ratio by which the object's depth may exceed the range of its features' depths."""
    max_coasting_s: float = 0.35
    """For this long after its last fit, an object is predicted at constant velocity."""
    photometric_margin: float = 1.5
    """Grey levels by which the object's warp may be worse than the scene's and still be chosen."""


@dataclass(frozen=True)
class ResidualConfig:
    """A pixel has changed if its residual exceeds the noise level plus fractions of its intensity and contrast."""

    min_noise_level: float = 6.0
    intensity_fraction: float = 0.03
    contrast_fraction: float = 0.25
    contrast_fraction_per_px: float = 0.3
    """Per pixel of inlier threshold."""
    max_gain: float = 1.35
    """The largest change of exposure between two frames that is compensated."""


@dataclass(frozen=True)
class KeyframeConfig:
    """The network runs when any of these is exceeded. Fractions are of the image's area."""

    max_age_s: float = 0.28
    max_changed_fraction: float = 0.003
    """Of one connected component. An object of 1% seldom differs from its background everywhere."""
    max_entering_fraction: float = 0.01
    """Of one component that enters the view and differs from the keyframe's border."""
    max_out_of_view_fraction: float = 0.1
    max_approach: float = 0.1
    """Decrease of log depth, over `max_entering_fraction` of the image."""
    max_object_approach: float = 0.025
    """Decrease of log depth that is predicted for an object that moves by itself."""
    min_tracked_fraction: float = 0.15
    max_untracked_change: float = 0.15
    """With fewer inliers among the features and a larger changed area, the frame is a scene cut."""


@dataclass(frozen=True)
class TrackingConfig:
    tracker: TrackerConfig = TrackerConfig()
    object_motion: ObjectMotionConfig = ObjectMotionConfig()
    residual: ResidualConfig = ResidualConfig()
    keyframe: KeyframeConfig = KeyframeConfig()
