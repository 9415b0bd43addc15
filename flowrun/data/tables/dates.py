"""How a column writes its dates, and the map from them to the days, months or seconds that are modeled."""

import math
from typing import Literal

import numpy as np
import polars as pl
import torch
from msgspec import Struct, structs
from torch import Tensor

from flowrun.data.tables.calendar import (
    SECONDS_PER_DAY,
    compute_day,
    compute_month,
    compute_month_start,
    divide_floor,
)

DAY_NUMBER_PATTERN = "%Y%m%d"
MONTH_NUMBER_PATTERN = "%Y%m"
NUMBER_PATTERNS = (DAY_NUMBER_PATTERN, MONTH_NUMBER_PATTERN)
MAX_SECONDS = 2.6e11  # beyond the year 9999


class DateFormat(Struct, frozen=True):
    """The spelling of a column of dates, timestamps or times of day, and the `unit` of its model.

    In a row, a date is its Unix time in seconds. A number such as 20240131 or 202401 stays that number.
    """

    pattern: str  # for strftime
    is_day_first: bool | None = None  # None if the pattern does not have that ambiguity
    utc_offset: int = 0  # in seconds; the pattern ends in its spelling
    frame_type: Literal["text", "date", "datetime", "time"] = "text"
    time_unit: Literal["ms", "us", "ns"] = "us"
    time_zone: str | None = None
    unit: Literal["second", "day", "month"] = "second"
    day_of_month: int = 1  # of monthly dates; 31 is the last day of every month

    @property
    def is_number(self) -> bool:
        return self.pattern in NUMBER_PATTERNS

    @property
    def has_time(self) -> bool:
        return "%M" in self.pattern

    @property
    def has_date(self) -> bool:
        return "%y" in self.pattern.lower()

    def infer_unit(self, values: np.ndarray, allow_months: bool) -> "DateFormat":
        """Return this format with the coarsest unit in which the present row `values` are whole."""
        days = self.convert_to_days(torch.from_numpy(np.unique(values)))
        if (days != days.round()).any() or not self.has_date:
            return self
        months = compute_month(days)
        for day_of_month in (31, int((days - compute_month_start(months)).max()) + 1):
            if allow_months and len(days) > 2 and torch.equal(compute_day(months, day_of_month), days):
                return structs.replace(self, unit="month", day_of_month=day_of_month)
        return structs.replace(self, unit="day")

    def convert_to_days(self, x: Tensor) -> Tensor:
        """Return the days since 1970 for row values `x`, or infinity for a number that is no date."""
        if not self.is_number:
            return x / SECONDS_PER_DAY
        whole = x.round()
        number = whole if self.pattern == DAY_NUMBER_PATTERN else 100 * whole + 1
        year = divide_floor(number, 10_000)
        month = divide_floor(number, 100) - 100 * year
        days = compute_month_start(12 * year + month - 1) + number - 100 * divide_floor(number, 100) - 1
        is_invalid = (self.convert_from_days(days) - whole).abs() > 0
        return (days + (x - whole)).masked_fill(is_invalid, math.inf)

    def convert_from_days(self, days: Tensor) -> Tensor:
        if not self.is_number:
            return days * SECONDS_PER_DAY
        whole = days.round()
        months = compute_month(whole)
        number = months + 88 * divide_floor(months, 12) + 1
        if self.pattern == DAY_NUMBER_PATTERN:
            number = 100 * number + whole - compute_month_start(months) + 1
        return number + (days - whole)

    def convert_to_units(self, x: Tensor) -> Tensor:
        """Return row values `x` in `unit`, or infinity for a date that the column cannot have."""
        if self.unit == "second":
            return x
        days = self.convert_to_days(x)
        if self.unit == "day":
            return days
        whole = days.round()
        months = compute_month(whole)
        is_invalid = ((compute_day(months, self.day_of_month) - whole).abs() > 0) | days.isinf()
        return (months + (days - whole)).masked_fill(is_invalid, math.inf)

    def convert_from_units(self, values: Tensor) -> Tensor:
        if self.unit == "second":
            return values
        if self.unit == "month":
            values = compute_day(values.round(), self.day_of_month) + (values - values.round())
        return self.convert_from_days(values)

    def convert_to_timestamps(self, values: pl.Series) -> pl.Series:
        """Return row `values` as naive UTC timestamps, rounded to the resolution of the column."""
        values = values.cast(pl.Float64)
        if self.unit != "second":
            values = (values / SECONDS_PER_DAY).round() * SECONDS_PER_DAY
        values = values.set((values.abs() > MAX_SECONDS).fill_null(False), None)
        return (values * 1e6).round().cast(pl.Int64).cast(pl.Datetime("us"))

    def format_values(self, values: pl.Series) -> pl.Series:
        """Return row `values` as the column writes them."""
        if self.is_number:
            return values.round().cast(pl.Int64, strict=False)
        timestamps = self.convert_to_timestamps(values).dt.offset_by(f"{self.utc_offset}s")
        return timestamps.dt.strftime(self.pattern)

    def convert_to_frame_type(self, values: pl.Series) -> pl.Series:
        """Return row `values` in the type that a data frame or a Parquet file had for the column."""
        if self.frame_type == "text":
            return self.format_values(values)
        timestamps = self.convert_to_timestamps(values)
        if self.frame_type != "datetime":
            return timestamps.dt.date() if self.frame_type == "date" else timestamps.dt.time()
        if self.time_zone:
            timestamps = timestamps.dt.replace_time_zone("UTC").dt.convert_time_zone(self.time_zone)
        return timestamps.dt.cast_time_unit(self.time_unit)
