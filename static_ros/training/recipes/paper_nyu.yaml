# STATIC, sections 3.6 and 7. --data names a folder with NYUv2's synchronised frames in sync/ and the training list.
model: paper
loader_workers: 4
cached_photos: 0
sources:
  - path: sync
    split: nyudepthv2_train_files_with_gt.txt
    held_out: 0.01
    augmentation: {border: 0.06, zoom: 1.0, roll: 2.5, sensor: 0.8, give_mount: 0}

stages:
  # 20 epochs of 24,231 pairs, two on each of four GPUs.
  - name: nyu
    task: pairs
    steps: 60600
    batch_size: 2
    batches_per_step: 4
    learning_rate: 4.0e-5
    final_learning_rate: 4.0e-6
    weight_decay: 0.01
    validate_every: 2000
    save_every: 1000
    losses: {silog: 1, silog_lambda: 0.85, normals: 10, mask: 10}
