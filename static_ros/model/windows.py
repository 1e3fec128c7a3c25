"""Windowed attention with a relative position bias, as in Swin. SAM, SNS and MS all use it."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# Low enough to vanish in a softmax, and still finite in FP16.
PADDING_LOGIT = -1e4


class WindowAttention(nn.Module):
    """Each cell attends to the cells of its own window. `centre_bias` is the initial logit of its own position."""

    bias_index: Tensor

    def __init__(self, window: int, heads: int = 1, centre_bias: float = 0.0) -> None:
        super().__init__()
        self.window, self.heads = window, heads
        span = 2 * window - 1
        self.position_bias = nn.Parameter(torch.zeros(heads, span * span))
        self.position_bias.data[:, span * span // 2] = centre_bias
        indices = (torch.arange(window)[:, None] * span + torch.arange(window)).flatten()
        self.register_buffer("bias_index", indices[:, None] - indices + span * span // 2, persistent=False)

    def forward(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """All are [B, rows, columns, channels], and the result has the shape of `value`."""
        _, rows, columns, width = query.shape
        logits = self._split(query * (width // self.heads) ** -0.5) @ self._split(key).transpose(-1, -2)
        bias = self.position_bias[:, self.bias_index]
        if rows % self.window or columns % self.window:
            inside = self._split(query.new_ones(1, rows, columns, self.heads))
            bias = bias + ((1 - inside.transpose(-1, -2)) * PADDING_LOGIT).repeat(query.shape[0], 1, 1, 1)
        return self._join((logits + bias.to(logits.dtype)).softmax(-1) @ self._split(value), rows, columns)

    def _split(self, cells: Tensor) -> Tensor:
        """To [B x windows, heads, cells of a window, channels of a head]."""
        side = self.window
        cells = F.pad(cells, (0, 0, 0, -cells.shape[2] % side, 0, -cells.shape[1] % side))
        _, _, columns, width = cells.shape
        windows = cells.reshape(-1, side, columns // side, side, self.heads, width // self.heads)
        return windows.permute(0, 2, 4, 1, 3, 5).reshape(-1, self.heads, side * side, width // self.heads)

    def _join(self, windows: Tensor, rows: int, columns: int) -> Tensor:
        side, head_width = self.window, windows.shape[-1]
        row_count, column_count = -(-rows // side), -(-columns // side)
        cells = windows.reshape(-1, column_count, self.heads, side, side, head_width).permute(0, 3, 1, 4, 2, 5)
        return cells.reshape(-1, row_count * side, column_count * side, self.heads * head_width)[:, :rows, :columns]
