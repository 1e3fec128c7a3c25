# How one frame was processed.

std_msgs/Header header  # the image's

string backend  # such as tensorrt-fp16
string temporal  # carried, pair or off
bool key_frame  # whether the network ran; otherwise depth was propagated by the measured motion
string blind  # why the image is invalid, such as a covered lens or a frozen camera; empty if it is valid

string scale_source  # what corrected the scale: range, odometry, floor or video, several joined by +, or none
float32 scale_correction  # the typical factor by which it did

# Milliseconds.
float32 decode_ms  # the message to RGB
float32 sensors_ms  # reading TF and the range sensors
float32 preprocess_ms  # rectifying and resizing
float32 inference_ms  # the network, or propagation, and the filters
float32 publish_ms  # building and sending the outputs that have subscribers
float32 latency_ms  # from the image's arrival to its last output, including the time in queues

# Frames since the node started.
uint64 received
uint64 published  # with depth
uint64 key_frames  # of those, the ones that the network ran on
uint64 dropped  # replaced by a newer frame while a stage was busy
uint64 rejected  # malformed, repeated, uncalibrated, blind, or failed in the backend
uint64 lost  # sent by the camera, but never delivered
