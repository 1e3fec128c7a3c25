# STATIC, sections 3.6 and 7. --data names a folder with KITTI's raw data in kitti/ and the Eigen training list.
model: paper
loader_workers: 4
cached_photos: 0
sources:
  - path: kitti
    split: eigen_train_files_with_gt.txt
    held_out: 0.01
    outdoor: true
    densifier: depth-anything/Depth-Anything-V2-Small-hf
    augmentation: {zoom: 1.1, roll: 1.0, sensor: 0.4, give_mount: 0}

stages:
  # 20 epochs of 23,158 pairs, two on each of four GPUs.
  - name: kitti
    task: pairs
    steps: 57900
    batch_size: 2
    batches_per_step: 4
    learning_rate: 4.0e-5
    final_learning_rate: 4.0e-6
    weight_decay: 0.01
    validate_every: 2000
    save_every: 1000
    losses: {silog: 1, silog_lambda: 0.85, normals: 10, mask: 10}
