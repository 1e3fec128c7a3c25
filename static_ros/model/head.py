"""The depth head (STATIC, section 8): convolutions, then upsampling that follows the image's edges."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from static_ros.model.context import SKY
from static_ros.model.layers import channels_last, conv3, zero_initialised

GUIDE_WIDTH = 6
SKY_LOGIT_SCALE = 8.0


def make_neighbour_indices(rows: int, columns: int, device: torch.device) -> Tensor:
    """[9, rows x columns]: where each cell's 3x3 surroundings lie in the list of cells. The border is repeated."""
    steps = torch.arange(-1, 2, device=device)[:, None]
    y, x = ((torch.arange(length, device=device) + steps).clamp(0, length - 1) for length in (rows, columns))
    return (columns * y[:, None, :, None] + x[None, :, None, :]).reshape(9, -1)


def make_spline_weights(cell: int) -> Tensor:
    """[9, cell x cell]: the quadratic B-spline, which blends three cells a side and keeps planes flat."""
    offset = (torch.arange(cell) + 0.5) / cell - 0.5
    line = torch.stack([0.5 * (0.5 - offset) ** 2, 0.75 - offset**2, 0.5 * (0.5 + offset) ** 2])
    return (line[:, None, :, None] * line[None, :, None, :]).reshape(9, -1)


class DepthHead(nn.Module):
    """Each pixel blends the nine nearest cells, and at a depth edge prefers those that look like it."""

    log_spline: Tensor

    def __init__(self, context_width: int, width: int, cell: int) -> None:
        super().__init__()
        self.cell = cell
        self.guide = conv3(3, GUIDE_WIDTH)
        self.hidden = conv3(context_width - 1 + 9, width)
        self.outputs = zero_initialised(nn.Conv2d(width, 2 + 9 + GUIDE_WIDTH, 1))
        self.register_buffer("log_spline", make_spline_weights(cell).log(), persistent=False)

    def forward(self, context: Tensor, image: Tensor) -> tuple[Tensor, Tensor]:
        """Log metres and the sky's logit, each [B, 1, H, W]."""
        batch, _, rows, columns = context.shape
        indices = make_neighbour_indices(rows, columns, context.device)

        def neighbours(maps: Tensor) -> Tensor:
            """[B, C, h, w] to [B x h x w, 9, C]."""
            cells = channels_last(maps).flatten(1, 2)
            return cells.index_select(1, indices.T.flatten()).reshape(-1, 9, maps.shape[1])

        log_depth, rest = context.split([1, context.shape[1] - 1], 1)
        around = log_depth.flatten(1).index_select(1, indices.flatten()).reshape(batch, 9, rows, columns)
        steps = torch.tanh(4 * (around - log_depth))
        outputs = self.outputs(F.gelu(self.hidden(torch.cat([rest, steps], 1)))).float()
        residual, sharpness, preference, key_shift = outputs.split([1, 1, 9, GUIDE_WIDTH], 1)
        sharpness = F.softplus(2 * sharpness) * (0.1 + 4 * steps.square().mean(1, keepdim=True))
        sharpness, preference = sharpness.reshape(-1, 1, 1), channels_last(preference).reshape(-1, 9, 1)

        guide = self.guide(image)
        keys = neighbours(F.avg_pool2d(guide, self.cell).float() + key_shift)
        # -|pixel - key|^2 without the pixel's own square, which a softmax ignores.
        offsets = 2 * preference - sharpness * keys.square().sum(2, keepdim=True)
        pixels = channels_last(guide).reshape(-1, self.cell, columns, self.cell * GUIDE_WIDTH).transpose(1, 2)
        logits = ((2 * sharpness * keys) @ pixels.reshape(-1, self.cell**2, GUIDE_WIDTH).transpose(1, 2)).float()
        weights = (logits + offsets + self.log_spline).softmax(1)

        values = neighbours(torch.cat([log_depth + 0.1 * residual, SKY_LOGIT_SCALE * context[:, SKY]], 1))
        with torch.autocast(context.device.type, enabled=False):
            blended = values.transpose(1, 2) @ weights
        blended = blended.reshape(batch, rows, columns, 2, self.cell, self.cell).permute(0, 3, 1, 4, 2, 5)
        log_depth, sky_logit = blended.reshape(batch, 2, rows * self.cell, columns * self.cell).chunk(2, 1)
        return log_depth, sky_logit
