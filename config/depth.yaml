# A starting point for params_file:=. These are the defaults; docs/node.md lists every parameter.
/**:
  ros__parameters:
    model: small
    backend: auto
    temporal: carried
    key_frames: true
    # The mount comes from TF. A value that is set here overrides it.
    floor_frame: base_footprint
    odom_frame: odom
    camera_height: 0.0  # Metres above the floor; 0 uses TF.
    camera_pitch: auto  # Degrees, positive looking down.
    camera_roll: auto  # Degrees; 180 is upside down.
    robot_height: 1.5
    obstacle_min_height: 0.05
    obstacle_max_range: 5.0
    output_size: 640
    depth_encoding: 32FC1
    cloud_stride: 2
    cloud_min_range: 0.1
    cloud_max_range: 20.0
