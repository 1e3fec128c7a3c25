# Trains the model that labels photos for `photos_small`. --model names the `base` weights of release 0.2.0.
extends: default
model: base
stages:
  - &decoder
    name: decoder
    task: decoder
    steps: 1000
    cached_batches: 660
    batches_per_step: 4
    sizes: [1, 1, 1, 1, 1, 1, 0.75]
    optimiser: muon
    learning_rate: 1.6e-3
    warmup_steps: 15
    weight_decay: 0.1
    averaging: 0.99
    rendered_share: 0.1
    rendered_places: 120
    arms_length_share: 0.08
    plain_share: 0.5
    dropout: 0.03
    validate_every: 5000
    failure_modes:
      {low_camera: 0.04, plain_wall: 0.015, overhang: 0.04, table_edge: 0.04, close_person: 0.03, floor_regions: 0.8,
       floor_lines: 0.15, poster: 0.15, screen: 0.06, reflection: 0.08, shadow: 0.07, sun_patch: 0.07, flicker_bands: 0.04,
       low_obstacles: 0.5}
    losses: &losses {silog: 0.5, silog_lambda: 0.6, absolute: 6, edges: 3, cells: 1, normals: 8, sky: 3}
  - &frames
    <<: *decoder
    name: frames
    task: frames
    steps: 320
    batches_per_step: 2
    sizes: [0.75, 0.75, 0.75, 1]
    learning_rate: 6.0e-4
    final_learning_rate: 3.8e-4
    weight_decay: 0.05
    rendered_share: 0.15
    arms_length_share: 0.17
    plain_share: 0.25
    save_every: 20
  # After the stages above, unfamiliar close-range scenes read too far on validation.
  - <<: *frames
    name: close_range
    steps: 500
    sizes: [0.75, 1]
    learning_rate: 3.8e-4
    final_learning_rate: 0
    warmup_steps: 5
    losses: {<<: *losses, near_too_far_cost: 2.5}
    calibrate_depth: true
