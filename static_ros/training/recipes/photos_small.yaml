# The last recipe of the shipped `small` model: it learns from the photos in DATA/photos, and from 16:9 crops.
# --model names the result of `default`. The teacher is the result of `teacher`.
extends: default
model: default
additional_sources:
  # These COCO copies have a shorter side of 256 pixels, too small for many close-up crops.
  - &photos
    path: photos/coco256_indoor*
    share: 0.13
    held_out: 0
    hfov: 58
    teachers: [{model: runs/teacher/close_range.safetensors}]
    augmentation: {close_up: 0.04, other_mount: 0.15, other_lens: 0.1, obstacles: 0.1, zoom: 1.3, invent_mount: 0.05}
  - {<<: *photos, path: photos/coco256_close*, share: 0.1}
  - <<: *photos
    path: [photos/coco_mcs*, photos/doordetect*]
    share: 0.26
    augmentation: &large {close_up: 0.1, other_mount: 0.2, other_lens: 0.15, obstacles: 0.12, zoom: 1.5, invent_mount: 0.05}
  - {<<: *photos, path: photos/houses*, share: 0.16, hfov: 78, augmentation: *large}

stages:
  - name: photos
    steps: 460
    sizes: [1, 1, 1, 0.75]
    other_shapes: 0.35
    aspect_ratios: [1.78, 1.78, 1.78, 1.78, 1, 0.56]
    optimiser: muon
    learning_rate: 3.5e-4
    encoder_rate: 0.8
    warmup_steps: 10
    weight_decay: 0.05
    averaging: 0.99
    rendered_share: 0.15
    rendered_places: 120
    arms_length_share: 0.14
    plain_share: 0.15
    dropout: 0.03
    validate_every: 800
    save_every: 25
    failure_modes:
      {low_camera: 0.06, plain_wall: 0.015, overhang: 0.04, table_edge: 0.04, close_person: 0.03, floor_regions: 0.75,
       floor_lines: 0.15, poster: 0.15, screen: 0.07, reflection: 0.08, shadow: 0.07, sun_patch: 0.07, flicker_bands: 0.04,
       low_obstacles: 0.55}
    losses: {silog: 0.5, silog_lambda: 0.6, absolute: 6, near_too_far_cost: 2, edges: 3, cells: 1, normals: 8, sky: 3}
    averaged_with: initial
    calibrate_depth: true
  - name: temporal
    task: clips
    steps: 240
    validate_every: 240
    clips: 80
    clip_length: 4
    batch_size: 2
    optimiser: muon
    learning_rate: 3.0e-3
    warmup_steps: 5
    averaging: 0.95
    rendered_share: 0
    losses: {absolute: 1, ghosts: 14, steadiness: 40, normals: 2, mask: 0.1, true_mask: 3}
