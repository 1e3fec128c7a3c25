# Adapts trained weights to images without depth. --data names a directory of images, a video or a bag.
extends: finetune
sources:
  - held_out: 0.2
    # The first teacher, here the starting weights, sets the scale. Add or substitute any depth model of `transformers`.
    teachers:
      - {}
      - {model: Intel/zoedepth-nyu-kitti, indoor_hfov: 58.5, scale_weight: 0.25}
    augmentation: {zoom: 1.2, sensor: 0.7, flip: 0.3, keep_border: 0.3, rescale_with_mount: 0, obstacles: 0.3}
