"""Opens an input path: an image, a directory of images, a video, a bag or a data set."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from static_ros.camera import CALIBRATION_HINT, CalibrationResolver, UncalibratedError
from static_ros.data.datasets import DatasetOptions, find_scenes
from static_ros.data.prefetch import prefetch_items
from static_ros.data.recording import BagOptions, open_recording
from static_ros.data.scene import DEFAULT_FRAME_ID, MAX_LISTED_ERRORS, Frame, FrameStream, Scene
from static_ros.errors import InputError, StaticRosError, error_context
from static_ros.io.bags import is_bag
from static_ros.io.bit_depth import BitDepthConverter
from static_ros.io.images import IMAGE_SUFFIXES, DecodedImage, list_images, read_image
from static_ros.io.videos import VIDEO_SUFFIXES, Video
from static_ros.sensors.transforms import normalize_frame_id


@dataclass(frozen=True)
class InputOptions:
    bag: BagOptions = field(default_factory=BagOptions)
    """Its calibration, mount and `frame_id` also serve images and videos."""
    dataset: DatasetOptions = field(default_factory=DatasetOptions)
    fps: float | None = None
    """The frame rate of a directory of images. For a video, it overrides the stored timestamps."""
    min_decode_side: int = 0
    """Videos and JPEG images may be decoded at a reduced size whose longer side is at least this. 0 disables that."""


@contextmanager
def open_input(path: Path, options: InputOptions) -> Iterator[list[FrameStream]]:
    """Yield one stream, or one for each scene of a data set."""
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    suffix = path.suffix.lower() if path.is_file() else ""
    images = list_images(path) if path.is_dir() else [path] if suffix in IMAGE_SUFFIXES else []
    if is_bag(path) and (not images or (path / "metadata.yaml").exists()):
        with open_recording(path, options.bag, options.min_decode_side) as stream:
            yield [stream]
    elif suffix in VIDEO_SUFFIXES:
        resolver = _make_resolver(path, options, stills=False)
        with (
            closing(Video(path)) as video,
            closing(prefetch_items(_read_video_frames(video, resolver, options))) as frames,
        ):
            yield [FrameStream(path.name, frames, video.count, options.fps or video.fps)]
    elif images and options.bag.replaces_camera_info:
        yield [_make_image_stream(path, images, options)]
    elif path.is_dir() and (scenes := find_scenes(path, options.dataset)):
        if options.bag.replaces_camera_info or options.fps:
            raise InputError(f"{path} has its own calibration and timing.", "Leave out {camera}, {hfov} and {fps}.")
        yield [_make_scene_stream(scene, options.bag) for scene in scenes]
    elif images:
        yield [_make_image_stream(path, images, options)]
    else:
        raise InputError(
            f"{path} is not an image, a directory of images, a video, a bag or a known data set. "
            "For a compressed bag, name its directory."
        )


def _make_resolver(path: Path, options: InputOptions, stills: bool) -> CalibrationResolver:
    if not options.bag.replaces_camera_info:
        raise UncalibratedError(f"{path} has no calibration.", CALIBRATION_HINT)
    return CalibrationResolver(options.bag, stills=stills)


def _make_frame(
    name: str, decoded: DecodedImage, resolver: CalibrationResolver, stamp: float, options: BagOptions
) -> Frame:
    camera = resolver.resolve_camera(decoded.stored_size).for_image(decoded.rgb.shape[1], decoded.rgb.shape[0])
    return Frame(
        name,
        decoded.rgb,
        camera,
        stamp,
        frame_id=normalize_frame_id(options.frame_id or DEFAULT_FRAME_ID),
        mount=options.mount(),
    )


def _make_scene_stream(scene: Scene, options: BagOptions) -> FrameStream:
    def apply_options(frame: Frame) -> Frame:
        camera = frame.camera.rectified() if options.rectify == "never" else frame.camera
        frame_id = normalize_frame_id(options.frame_id or frame.frame_id)
        return replace(frame, camera=camera, frame_id=frame_id, mount=options.mount(frame.mount))

    scene.check_present()
    return FrameStream(
        scene.name, prefetch_items(map(apply_options, scene)), len(scene), scene.fps, scene.max_depth, scene.crop
    )


def _read_video_frames(video: Video, resolver: CalibrationResolver, options: InputOptions) -> Iterator[Frame]:
    for index, (decoded, stamp) in enumerate(video.frames(options.min_decode_side)):
        yield _make_frame(f"{index:08d}", decoded, resolver, index / options.fps if options.fps else stamp, options.bag)


def _make_image_stream(path: Path, images: list[Path], options: InputOptions) -> FrameStream:
    resolver = _make_resolver(path, options, stills=not options.fps)
    stem, copies = Counter(image.stem for image in images).most_common(1)[0]
    if copies > 1:
        raise InputError(f"{path} holds {copies} images named {stem}, whose results would overwrite each other.")
    skipped: list[StaticRosError] = []
    frames = prefetch_items(_read_image_frames(images, resolver, options, skipped))
    return FrameStream(path.resolve().name, frames, len(images), options.fps, skipped=skipped)


def _read_image_frames(
    images: list[Path], resolver: CalibrationResolver, options: InputOptions, skipped: list[StaticRosError]
) -> Iterator[Frame]:
    """Skip unreadable files, and raise one error that lists them after the last frame."""
    bit_depth = BitDepthConverter() if options.fps else None
    for index, image in enumerate(images):
        try:
            decoded = read_image(image, options.min_decode_side, bit_depth)
        except InputError as error:
            skipped.append(error)
            continue
        try:
            with error_context(image):
                frame = _make_frame(image.stem, decoded, resolver, index / (options.fps or 1), options.bag)
        except InputError as error:
            skipped.append(error)
            if len(skipped) == index + 1 >= min(MAX_LISTED_ERRORS, len(images)):
                raise  # every image so far has failed, so the calibration is the cause
            continue
        yield frame
    if skipped:
        heading = f"{len(skipped)} of {len(images)} images could not be used:"
        listing = "\n  ".join([heading, *(error.message for error in skipped[:MAX_LISTED_ERRORS])])
        raise InputError(listing, max(error.hint for error in skipped))
