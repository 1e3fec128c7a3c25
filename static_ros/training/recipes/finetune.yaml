# Adapts trained weights to one camera. --data names a bag with a range sensor or odometry, or a scene directory.
sources:
  - held_out: 0.2
    # Inserted obstacles have exact labels, so they keep near depth correct while the scene's scale changes.
    augmentation: {zoom: 1.2, sensor: 0.7, flip: 0.3, keep_border: 0.3, give_mount: 0.5, rescale_with_mount: 0, obstacles: 0.4}

stages:
  - name: tuned
    steps: 300
    batches_per_step: 1
    learning_rate: 1.5e-4
    warmup_steps: 20
    averaging: 0.98
    validate_every: 100
    # No sensor labels the sky, so its loss is off.
    losses: {silog: 0.5, silog_lambda: 0.6, absolute: 6, edges: 2.5, cells: 1.5, normals: 4, sky: 0, near_anchor: 8}
