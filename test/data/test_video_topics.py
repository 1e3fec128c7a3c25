"""Bags whose camera topic is a video stream or JPEG, and prefetching."""

import threading
from contextlib import suppress

import numpy as np
import pytest
from bag_writing import BUILD, CAMERA, IMAGE, INFO, START_NS, compressed, make_panning_frames, write_bag, write_messages
from video_encoding import encode_video

from static_ros.data.prefetch import prefetch_items
from static_ros.data.recording import BagOptions, bag_frames, open_recording
from static_ros.errors import InputError
from static_ros.io.bags import make_header
from static_ros.io.video_packets import VIDEO_TYPES, VideoPacketDecoder

IMAGES = [frame.rgb[..., [0, 0, 0]].copy() for frame in make_panning_frames(8)]
FFMPEG_PACKET, COMPRESSED_VIDEO = map(BUILD.message_class, VIDEO_TYPES)
TRANSPORTS = {
    "ffmpeg": lambda data, encoding, header: FFMPEG_PACKET(header, 160, 120, encoding, 0, 0, False, data),
    "foxglove": lambda data, encoding, header: COMPRESSED_VIDEO(header.stamp, header.frame_id, data, encoding),
    "compressed": compressed,
}


def write_video_bag(path, packets, transport="ffmpeg", encoding="libx264"):
    messages = [(INFO, BUILD.camera_info(CAMERA, make_header(START_NS, "eye")), START_NS)]
    for index, packet in enumerate(packets):
        data, header = np.frombuffer(bytes(packet), np.uint8), make_header(START_NS + packet.pts * 10**8, "eye")
        messages.append((f"{IMAGE}/{transport}", TRANSPORTS[transport](data, encoding, header), START_NS + index))
    return write_messages(path, messages)


def assert_frames_match(frames, expected_indices):
    assert [(frame.stamp_ns - START_NS) / 10**8 for frame in frames] == list(expected_indices)
    for frame, index in zip(frames, expected_indices, strict=True):
        assert np.abs(frame.rgb.astype(int) - IMAGES[index]).mean() < 3  # adjacent images differ by 15
        assert (frame.camera, frame.frame_id) == (CAMERA, "eye")


@pytest.mark.parametrize(
    ("transport", "encoding", "encoder_name", "b_frame_count"),
    [
        ("ffmpeg", "libx264", "libx264", 0),
        ("ffmpeg", "h264;yuv420p;bgr8;rgb8", "libx264", 3),
        ("ffmpeg", "hevc_nvenc", "libx265", 0),
        ("foxglove", "h264", "libx264", 0),
        ("compressed", "h264", "libx264", 0),
    ],
)
def test_each_video_frame_has_its_packets_stamp(tmp_path, transport, encoding, encoder_name, b_frame_count):
    path = write_video_bag(tmp_path / "bag", encode_video(IMAGES, encoder_name, b_frame_count), transport, encoding)
    assert_frames_match(list(bag_frames(path)), range(8))


def test_frames_before_first_keyframe_are_skipped(tmp_path):
    packets = encode_video(IMAGES, keyframe_interval=4)
    assert_frames_match(list(bag_frames(write_video_bag(tmp_path / "bag", packets[1:]))), range(4, 8))
    with pytest.raises(InputError, match="keyframe"):
        list(bag_frames(write_video_bag(tmp_path / "no_keyframe", packets[1:4])))


def decode_packets(decoder, packets):
    """Return the headers of the decoded frames. A packet's header is its index in `packets`."""
    headers = []
    for index, data in packets:
        with suppress(InputError):
            headers += [image.header for image in decoder.decode_packet(compressed(data, "h264", index))]
    return headers


def test_decoding_resumes_at_next_keyframe_after_packet_loss():
    packets, decoder = list(enumerate(map(bytes, encode_video(IMAGES, keyframe_interval=6)))), VideoPacketDecoder()
    assert decode_packets(decoder, packets[:2]) == [0, 1]
    decoder.reset()
    assert decode_packets(decoder, packets[3:]) == [6, 7]


def test_parameter_sets_may_have_their_own_packet():
    first, *others = map(bytes, encode_video(IMAGES))
    parameter_sets, start_code, keyframe = first.partition(b"\x00\x00\x01\x65")
    packets = enumerate([parameter_sets, start_code + keyframe, *others])
    assert decode_packets(VideoPacketDecoder(), packets) == list(range(1, 9))


def test_unsupported_codec_is_named(tmp_path):
    with pytest.raises(InputError, match="'theora'"):
        list(bag_frames(write_video_bag(tmp_path / "bag", encode_video(IMAGES), encoding="theora")))


def test_reduced_jpeg_decoding_scales_the_camera(tmp_path):
    with open_recording(write_bag(tmp_path / "bag", make_panning_frames(2), jpeg=True), BagOptions(), 80) as stream:
        assert [(frame.rgb.shape, frame.camera) for frame in stream.frames] == [
            ((60, 80, 3), CAMERA.resized(80, 60))
        ] * 2


def test_prefetch_computes_next_item_during_processing_and_raises_in_order():
    second_item_started = threading.Event()

    def generate_items():
        yield 1
        second_item_started.set()
        yield 2
        raise InputError("third item")

    items = prefetch_items(generate_items())
    assert next(items) == 1
    assert second_item_started.wait(60)
    assert next(items) == 2
    with pytest.raises(InputError, match="third item"):
        next(items)
