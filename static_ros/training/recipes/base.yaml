# The recipe of the shipped `base` model: it adapts the temporal modules to the tracker's motion.
# --model names the `base` weights of release 0.2.0.
extends: default
model: base
stages:
  - name: temporal
    task: clips
    steps: 160
    clips: 36
    clip_length: 4
    batch_size: 2
    optimiser: muon
    learning_rate: 3.0e-3
    warmup_steps: 5
    averaging: 0.95
    rendered_share: 0
    losses: {absolute: 1, ghosts: 14, steadiness: 40, normals: 2, mask: 0.1, true_mask: 3}
