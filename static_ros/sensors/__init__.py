"""Buffers TF, odometry and range sensor messages, and samples them at an image's stamp. Imports no ROS package."""
