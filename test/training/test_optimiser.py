from contextlib import nullcontext

import torch

from static_ros.training.precision import ProductsInFloat32


def test_float32_products_preserve_muon_update():
    def step(mode):
        torch.manual_seed(0)
        weight = torch.zeros(24, 40, requires_grad=True)
        weight.grad = torch.randn(24, 40)
        with mode:
            torch.optim.Muon([weight]).step()
        return weight.detach()

    plain = step(nullcontext())
    assert (step(ProductsInFloat32()) - plain).norm() < 0.03 * plain.norm()
