"""The `pairs` task, as in the paper: the whole network learns from two consecutive frames at once."""

from torch import Tensor

from static_ros.training.datasets.samples import Sample, stack
from static_ros.training.tasks.frames import FrameTask
from static_ros.training.tasks.losses import frame_losses, mask_loss

# A frame with no successor is paired with itself, at this interval.
STILL_INTERVAL = 0.1


class PairTask(FrameTask):
    def is_trainable(self, parameter_name: str) -> bool:
        return True

    def __getitem__(self, number: int) -> tuple[Sample, Sample]:  # type: ignore[override]
        rng = self.make_rng(number)
        dataset = self.dataset.sample_source(rng)
        size = self.sample_size(dataset, number)

        def sample(index: int, position: int, interval: float) -> Sample:
            # Equal seeds give both frames the same crop, flip and colours.
            seeded = self.make_rng(number, 3, position)
            return self.capture_sample(self.sample_real_setup(dataset, index, size, seeded), seeded, interval)

        firsts, seconds = [], []
        for position, index in enumerate(rng.choice(dataset.training, self.stage.batch_size).tolist()):
            interval = dataset.get_interval(index, index + 1) if index + 1 in dataset.training else None
            following, interval = (index + 1, interval) if interval and interval <= 1 else (index, STILL_INTERVAL)
            firsts.append(sample(index, position, interval))
            seconds.append(sample(following, position, interval))
        return stack(firsts), stack(seconds)

    def forward(self, batch: tuple[Sample, Sample]) -> dict[str, Tensor]:  # type: ignore[override]
        first, second = batch
        weights, totals = self.stage.losses, []
        for (prediction, fused), sample in zip(
            self.network(first.image, second.image, first.controls), batch, strict=True
        ):
            losses = frame_losses(prediction, fused.video, sample, weights)
            totals.append({**losses, "mask": weights.mask * mask_loss(fused.raw_mask, fused.mask_logit)})
        return {name: (totals[0][name] + totals[1][name]) / 2 for name in totals[0]}
