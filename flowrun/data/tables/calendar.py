"""The Gregorian calendar in tensor arithmetic, which exporters can trace (Hinnant's algorithms)."""

import torch
from torch import Tensor

SECONDS_PER_HOUR = 3600
SECONDS_PER_DAY = 86_400
DAYS_PER_ERA = 146_097  # 400 years
EPOCH_DAY = 719_468  # 1970-01-01, counted from 0000-03-01


def divide_floor(values: Tensor, divisor: float) -> Tensor:
    return torch.floor(values / divisor)


def compute_month_start(months: Tensor) -> Tensor:
    """Return the first day of each of `months`, counted from January of year 0, in days since 1970."""
    year = divide_floor(months - 2, 12)  # years start in March, so that a leap day is their last
    month = months - 2 - 12 * year
    leap_day_count = divide_floor(year, 4) - divide_floor(year, 100) + divide_floor(year, 400)
    return 365 * year + leap_day_count + divide_floor(153 * month + 2, 5) - EPOCH_DAY


def compute_month(days: Tensor) -> Tensor:
    """Return the month, counted from January of year 0, of each of the whole `days` since 1970."""
    estimate = divide_floor((days + EPOCH_DAY) * 4800, DAYS_PER_ERA) + 2  # off by at most one
    is_late = compute_month_start(estimate) > days
    is_early = compute_month_start(estimate + 1) <= days
    return estimate - is_late.to(days.dtype) + is_early.to(days.dtype)


def compute_day(months: Tensor, day_of_month: int) -> Tensor:
    """Return `day_of_month` in each of `months`, or the last day of a shorter month, in days since 1970."""
    return torch.minimum(compute_month_start(months) + day_of_month, compute_month_start(months + 1)) - 1
