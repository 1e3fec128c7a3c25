"""Motion estimated inside the graph, for `motion_source: network`. It has no weights.

Checkpoints of formats 1 and 2 were trained with it, and need it to give the depth that they gave.
"""

import torch
from torch import Tensor, nn

from static_ros.model.camera_encoding import CameraEncoding
from static_ros.model.flow import pool_texture, upsample_flow
from static_ros.model.layers import image_mean, local_mean, squared_length
from static_ros.model.lucas_kanade import build_pyramid, estimate_coarse_flow
from static_ros.model.motion import Motion

# A residual of this many cells, or of this fraction of the flow, has half weight in the next iteration.
OUTLIER_CELLS, OUTLIER_FRACTION = 0.05, 0.1
# A smaller difference from the rigid fit is taken for noise.
NOISE_CELLS = 0.12
# Holds at zero a motion that the flow does not show.
RIDGE = 0.005


def solve_normal_equations(system: Tensor) -> Tensor:
    """[B, 1, n] from symmetric [B, n + 1, n + 1] normal equations, whose last row is the target. ONNX has no solver.

    This is Gauss-Jordan in the form of the sweep operator, which keeps the symmetry, so a row also serves as a column.
    """
    unknowns = system.shape[1] - 1
    identity = torch.eye(unknowns + 1, device=system.device, dtype=system.dtype)
    for index in range(unknowns):
        row = system.split(1, 1)[index]
        pivot = row.split(1, 2)[index]
        column = row.reshape(-1, unknowns + 1, 1)
        system = system - (column - identity[index, :, None]) * (row - identity[index]) / pivot
    return system.split(1, 1)[-1].split(unknowns, 2)[0]


def fit_rigid_motion(
    flow: Tensor, weight: Tensor, log_depth: Tensor, view: CameraEncoding, focal_cells: Tensor
) -> tuple[Tensor, Tensor]:
    """Fit a small translation and rotation to `flow`. Returns their flow and their change of log depth."""
    batch, x, y = flow.shape[0], view.x, view.y
    inverse_depth, zero = torch.exp(image_mean(log_depth) - log_depth), torch.zeros_like(log_depth)
    # What a unit of each of the six motions does to each cell: to its depth, and to its x and y.
    approach = torch.cat([zero, zero, inverse_depth, y, -x, zero], 1).flatten(2)
    xy, shrink_x, shrink_y = x * y, -x * inverse_depth, -y * inverse_depth
    pairs = [inverse_depth, zero, zero, inverse_depth, shrink_x, shrink_y, -xy, -1 - y * y, 1 + x * x, xy, -y, x]
    basis = torch.cat(pairs, 1).unflatten(1, (6, 2)) * focal_cells[:, None]
    ridge = RIDGE * torch.eye(7, device=flow.device, dtype=flow.dtype)
    tolerance = OUTLIER_CELLS**2 + OUTLIER_FRACTION**2 * squared_length(flow)
    weights, target = weight, flow
    for widening in (9.0, 1.0, 1.0):
        terms = torch.cat([basis, target[:, None]], 1)
        products = (terms * weights[:, None]).flatten(2) @ terms.flatten(2).transpose(1, 2)
        twist = solve_normal_equations(products / weights.reshape(batch, 1, -1).sum(2, keepdim=True) + ridge)
        depth_ratio = (1 + twist @ approach).clamp(0.5, 2.0).reshape(log_depth.shape)
        rigid = (twist @ basis.flatten(2)).reshape(flow.shape) / depth_ratio
        weights, target = weight / (1 + squared_length(flow - rigid) / (widening * tolerance)), flow * depth_ratio
    return rigid, -torch.log(depth_ratio)


class CameraMotion(nn.Module):
    def forward(
        self, grey: Tensor, previous_grey: Tensor, log_depth: Tensor, view: CameraEncoding, focal_cells: Tensor
    ) -> Motion:
        """The grey images have two samples a cell side; `focal_cells` is [B, 2, 1, 1]."""
        levels = build_pyramid(grey, previous_grey)
        finest = levels[0]
        texture = pool_texture(finest.texture)
        flow = upsample_flow(estimate_coarse_flow(levels), grey)
        flow = finest.refine(flow, flow)
        cell_flow = 0.5 * local_mean(flow, 2, stride=2)
        rigid, change = fit_rigid_motion(cell_flow, texture + 0.01, log_depth, view, focal_cells)
        fine_rigid = upsample_flow(rigid, grey)
        flow = finest.refine(flow, fine_rigid, global_weight=0.0)
        mismatch, rigid_mismatch = (local_mean(finest.mismatch(each).abs(), 2, stride=2) for each in (flow, fine_rigid))
        independent = 0.5 * local_mean(flow - fine_rigid, 4, stride=2)
        size = squared_length(independent)
        flow = rigid + independent * size / (size + NOISE_CELLS**2)
        return Motion(flow, change, independent, mismatch, rigid_mismatch, texture)
