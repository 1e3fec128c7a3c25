# The first recipe of the shipped `small` model, before `photos_small`: it fine-tunes on the failure modes.
# --data names a directory of scene directories, and --model the `small` weights of release 0.2.0.
model: default
meshes: /usr/share/sweethome3d/furniture
sources:
  # Validation scenes, held out whole.
  - {name: new_close, path: [close_cleargrasp, varied_stereo_middlebury_computer], held_out: 1}
  - name: new_places
    path: [varied_classroom_kinect, varied_emsanet_lounge, varied_eth3d_terrace_*, varied_middlebury_vintage,
           varied_stereo_middlebury_classroom2, varied_stereo_eth3d_storage_room_3s]
    held_out: 1
  - {name: new_streets, path: street_nuscenes_*, held_out: 1, outdoor: true}
  - {path: tum_fr1_xyz, held_out: 1, still: true}

  - path: nyu_stills
    share: 0.52
    augmentation: &nyu
      {border: 0.022, keep_border: 0.2, close_up: 0.2, other_mount: 0.3, other_lens: 0.2, obstacles: 0.2, zoom: 1.35,
       invent_mount: 0.12}
  - {name: nyu_video, path: [nyu_bathroom_*, nyu_basement_*], share: 0.025, held_out: 0, still: true, augmentation: *nyu}
  - path: tum_fr1_rpy
    share: 0.02
    still: true
    held_out: 0
    augmentation: &varied
      {close_up: 0.2, other_mount: 0.25, other_lens: 0.15, obstacles: 0.2, zoom: 1.5, roll: 5, invent_mount: 0.05}
  - {path: tum_fr3_cabinet, share: 0.01, held_out: 0, augmentation: *varied}
  - {path: close_cmu_floor_robot, share: 0.025, held_out: 0, camera_heights: [0.1, 1.0], augmentation: *varied}
  - path: close_*
    share: 0.04
    held_out: 0
    augmentation: {close_up: 0.15, other_lens: 0.2, obstacles: 0.2, zoom: 1.5, roll: 8, sensor: 1.3}
  - {path: varied_*eth3d_*, share: 0.06, held_out: 0, augmentation: *varied}
  - {path: varied_sunrgbd_kinect2, share: 0.045, held_out: 0.2, augmentation: *varied}
  - {path: varied_*, share: 0.1, held_out: 0, augmentation: *varied}
  - path: kitti_stills_*
    share: 0.15
    outdoor: true
    augmentation: &street {other_mount: 0.1, other_lens: 0.05, obstacles: 0.15, zoom: 1.4, roll: 1.5, keep_border: 0.25}
  - {path: kitti_2011_*, share: 0.01, held_out: 0, outdoor: true, augmentation: *street}
  - {path: street_*, share: 0.025, held_out: 0, outdoor: true, augmentation: *street}
  - {path: tartanair, share: 0.005, held_out: 0, outdoor: true, augmentation: *street}

stages:
  - &frames
    name: frames
    steps: 475
    batches_per_step: 2
    sizes: [1, 1, 0.75]
    optimiser: muon
    learning_rate: 5.0e-4
    final_learning_rate: 2.4e-4
    encoder_rate: 0.8
    warmup_steps: 10
    weight_decay: 0.05
    averaging: 0.99
    rendered_share: 0.18
    rendered_places: 120
    arms_length_share: 0.17
    dropout: 0.15
    validate_every: 800
    save_every: 25
    failure_modes: &failure_modes
      {low_camera: 0.02, plain_wall: 0.015, overhang: 0.04, table_edge: 0.04, close_person: 0.02, floor_regions: 0.85,
       floor_lines: 0.15, poster: 0.15, screen: 0.07, reflection: 0.08, shadow: 0.07, sun_patch: 0.07, flicker_bands: 0.04}
    losses: {silog: 0.5, silog_lambda: 0.6, absolute: 6, edges: 3, cells: 1, normals: 8, sky: 3}
  # The first stage alone flattens low boxes as well as rugs.
  - <<: *frames
    name: low_obstacles
    steps: 800
    learning_rate: 4.5e-4
    final_learning_rate: 0
    rendered_share: 0.27
    arms_length_share: 0.15
    failure_modes: {<<: *failure_modes, low_camera: 0.07, floor_regions: 0.7, low_obstacles: 0.6}
    # The mean keeps most of the gain, without the loss at close range that validation shows for the last weights.
    averaged_with: initial
  - name: temporal
    task: clips
    steps: 240
    validate_every: 80
    clips: 80
    clip_length: 4
    batch_size: 2
    optimiser: muon
    learning_rate: 3.0e-3
    warmup_steps: 5
    averaging: 0.95
    rendered_share: 0
    losses: {absolute: 1, ghosts: 14, steadiness: 40, normals: 2, mask: 0.1, true_mask: 3}
