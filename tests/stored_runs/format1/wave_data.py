import torch

from flowrun.data import Distribution


class Wave(Distribution):
    def sample(self, n):
        x = 3 * torch.randn(n)
        return torch.stack([x, x.sin() + 0.1 * torch.randn(n)], dim=1)
