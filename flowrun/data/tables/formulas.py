"""Linear formulas that predict one column from others."""

import math
from collections.abc import Mapping

import torch
from msgspec import Struct
from torch import Tensor


class Formula(Struct, frozen=True):
    """offset + sum(coefficient * source). Its column is modeled as the residual from this prediction."""

    sources: list[str]
    coefficients: list[float]
    offset: float
    fills: list[float]  # for each source, what replaces a missing value
    tolerance: float = 0.0  # a residual of at most this size is a rounding error, and counts as 0
    step: float = 0.0  # of the column's own grid
    origin: float = 0.0
    low: float = -math.inf  # the bounds of the column's own values
    high: float = math.inf

    def predict(self, values: Mapping[str, Tensor]) -> Tensor:
        """Return the prediction in float64, from the `values` of the sources by name."""
        sources = torch.stack([values[name].double() for name in self.sources], dim=1)
        filled = sources.where(~sources.isnan(), sources.new_tensor(self.fills))
        return (filled * sources.new_tensor(self.coefficients)).sum(1) + sources.new_tensor(self.offset)

    def compute_residuals(self, target: Tensor, values: Mapping[str, Tensor], precision: float) -> Tensor:
        """Return `target` less the prediction. The values are known to the relative `precision`."""
        residuals = target - self.predict(values)
        terms = (
            abs(c) * values[name].nan_to_num().abs()
            for name, c in zip(self.sources, self.coefficients, strict=True)
        )
        tolerance = self.tolerance + precision * sum(terms, target.abs())
        return residuals.masked_fill((residuals.abs() <= tolerance) & residuals.isfinite(), 0)

    def describe(self) -> str:
        terms = []
        for name, coefficient in zip(self.sources, self.coefficients, strict=True):
            factor = "" if abs(coefficient) == 1 else f"{abs(coefficient):.6g} * "
            terms.append(f"{'-' if coefficient < 0 else '+'} {factor}{name}")
        if self.offset:
            terms.append(f"{'-' if self.offset < 0 else '+'} {abs(self.offset):.6g}")
        return " ".join(terms).removeprefix("+ ")
