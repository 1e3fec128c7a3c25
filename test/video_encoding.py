import av


def encode_video(images, encoder_name="libx264", b_frame_count=0, keyframe_interval=100):
    """Return the packets of RGB images, in decoding order. Each packet's `pts` is its image's index."""
    encoder = av.CodecContext.create(encoder_name, "w")
    encoder.height, encoder.width = images[0].shape[:2]
    encoder.pix_fmt, encoder.gop_size, encoder.max_b_frames = "yuv420p", keyframe_interval, b_frame_count
    encoder.options = {"crf": "10", "threads": "1"}
    packets = []
    for index, image in enumerate(images):
        frame = av.VideoFrame.from_ndarray(image, "rgb24")
        frame.pts = index
        packets += encoder.encode(frame)
    return packets + encoder.encode(None)
