"""The regression of a row's numbers on its context, and the whitening of the residuals."""

import torch
from torch import Tensor

MIN_ROWS = 10  # for the regression of a column that is not always continuous
MIN_T_STATISTIC = 4
MAX_UNEXPLAINED_VARIANCE = 0.1
RIDGE_PENALTIES = (1e-4, 0.01, 0.1, 1, 3, 10, 30, 100, 1e3, 1e4, 1e9)


def fit_regression(cond: Tensor, u: Tensor) -> tuple[Tensor, Tensor]:
    """Return the ridge regression of `u` on `cond`: its coefficients, offset last, and its residuals.

    The residuals are those of leave-one-out cross-validation, which also selects each column's penalty.
    """
    centered = cond - cond.mean(0)
    targets = u - u.mean(0)
    values, vectors = torch.linalg.eigh(centered.T @ centered)
    rotated = centered @ vectors
    squares = rotated.square()
    projections = rotated.T @ targets
    slopes = cond.new_zeros(cond.shape[1], u.shape[1])
    residuals = targets / (1 - 1 / len(u))
    for penalty in RIDGE_PENALTIES if cond.shape[1] else ():
        inverse = 1 / (values.clamp(min=0) + penalty)
        rotated_slopes = inverse[:, None] * projections
        leverages = squares @ inverse + 1 / len(u)
        errors = (targets - rotated @ rotated_slopes) / (1 - leverages[:, None]).clamp(min=1e-9)
        is_better = errors.square().sum(0) < residuals.square().sum(0)
        slopes = (vectors @ rotated_slopes).where(is_better, slopes)
        residuals = errors.where(is_better, residuals)
    return torch.cat([slopes, (u.mean(0) - cond.mean(0) @ slopes)[None]]), residuals


def find_relevant_predictors(predictors: Tensor, u: Tensor) -> Tensor:
    """Return whether each of `predictors` is significant for a column of `u` that is nearly linear in them.

    A predictor may be significant alone or beside the others. Any other slope would add noise to the
    residuals and move their bounds, which the flow would have to learn to undo.
    """
    x, y = (torch.nn.functional.normalize(values - values.mean(0), dim=0) for values in (predictors, u))
    correlations = x.T @ y
    precision = torch.linalg.inv(x.T @ x + 1e-6 * torch.eye(x.shape[1]))
    slopes = precision @ correlations
    residual_norms = (y - x @ slopes).norm(dim=0).clamp(min=1e-9)
    partial_scores = slopes / precision.diagonal().sqrt()[:, None] / residual_norms
    scores = torch.maximum(correlations.abs(), partial_scores.abs()) * max(0, len(x) - x.shape[1]) ** 0.5
    is_linear = residual_norms.square() < MAX_UNEXPLAINED_VARIANCE
    return (scores[:, is_linear] > MIN_T_STATISTIC).any(1)


def fit_whitening(residuals: Tensor) -> Tensor:
    """Return the ZCA-cor matrix, which whitens `residuals` with the least rotation, and its inverse.

    The correlations shrink towards zero as the number of columns approaches the number of rows.
    """
    row_count, dim = residuals.shape
    deviations = residuals.square().mean(0).sqrt().clamp(min=1e-6)
    normalized = torch.nn.functional.normalize(residuals, dim=0)
    shrinkage = min(1, max(dim / row_count, 1e-6))
    values, vectors = torch.linalg.eigh(
        torch.lerp(normalized.T @ normalized, torch.eye(dim).double(), shrinkage)
    )
    root = vectors * values**0.5 @ vectors.T
    inverse_root = vectors * values**-0.5 @ vectors.T
    return torch.stack([inverse_root / deviations[:, None], root * deviations])


def fit_trend_and_whitening(cond: Tensor, u: Tensor, masked: list[int]) -> tuple[Tensor, Tensor]:
    """Return the `trend` and the `whitening` of a `TableTransform`. `u` is NaN where it is not continuous.

    Each of the `masked` columns is also regressed on the whitened columns before it, which are 0 if inactive.
    The map is then triangular in those columns, so it is invertible whichever of them a row has.
    """
    dim = u.shape[1]
    dense = torch.tensor([index for index in range(dim) if index not in masked], dtype=torch.long)
    trend = u.new_zeros(cond.shape[1] + 1, dim)
    whitening = u.new_zeros(2, dim, dim)
    z = torch.zeros_like(u)
    if len(dense):
        trend[:, dense], residuals = fit_regression(cond, u[:, dense])
        whitening[:, dense[:, None], dense] = fit_whitening(residuals)
        z = (u.nan_to_num() - cond @ trend[:-1] - trend[-1]) @ whitening[0]
    known = dense.tolist()
    for index in masked:
        is_active = ~u[:, index].isnan()
        whitening[1, index, index] = 1
        if is_active.sum() >= MIN_ROWS:
            predictors = torch.cat([z[:, known], cond], dim=1)[is_active]
            coefficients, residuals = fit_regression(predictors, u[is_active, index, None])
            whitening[1, known, index], trend[:, index] = coefficients[:, 0].split([len(known), len(trend)])
            whitening[1, index, index] = residuals.square().mean().sqrt().clamp(min=1e-3)
        residual = u[:, index] - cond @ trend[:-1, index] - trend[-1, index]
        z[:, index] = whiten_masked_column(residual, z, whitening[1], index).nan_to_num()
        known.append(index)
    return trend, whitening


def whiten_masked_column(residual: Tensor, z: Tensor, root: Tensor, index: int) -> Tensor:
    """Return column `index` of z, which solves residuals = z @ `root`. `z` has only the earlier columns."""
    return (residual - z @ root[:, index]) / root[index, index]
