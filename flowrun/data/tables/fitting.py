"""Fitting of a `TableTransform` to the training rows of a data set, or to an energy."""

import copy
import math
from dataclasses import replace

import torch
from torch import Tensor

from flowrun.core.devices import single_threaded
from flowrun.core.errors import DataError
from flowrun.core.seeding import use_random_stream
from flowrun.core.types import MAX_COLUMNS
from flowrun.data.distributions import Distribution
from flowrun.data.tables.autoregressive import AutoregressiveModel
from flowrun.data.tables.autoregressive_fitting import fit_autoregressive_model
from flowrun.data.tables.autoregressive_loss import Variable
from flowrun.data.tables.columns import AnyColumn, ContinuousColumn, DiscreteColumn, NumericColumn
from flowrun.data.tables.dataset import TableDataset
from flowrun.data.tables.features import fit_state_features
from flowrun.data.tables.layout import RowCodec
from flowrun.data.tables.matching import match_names
from flowrun.data.tables.numeric import MIN_CONTINUOUS_VALUES
from flowrun.data.tables.schema import TableSchema
from flowrun.data.tables.source import get_default_names
from flowrun.data.tables.spline import ColumnScaling
from flowrun.data.tables.transform import TableTransform
from flowrun.data.tables.whitening import find_relevant_predictors, fit_trend_and_whitening

MOMENT_SAMPLE_SIZE = 100_000
MAX_FITTED_VALUES = 2**20
MAX_DISCRETE_ROWS = 2**18  # more add little to a network that trains on a million rows in all
LOG_SCALE_ROWS = 4096


def align_source_columns(source: Distribution, data: Distribution) -> Distribution:
    """Return `source` with its columns in the order of `data`. They match by name if they share any."""
    if source.is_standard_normal:
        return source
    if source.dim != data.dim:
        raise DataError(f"The source has {source.dim} columns and the data {data.dim}. They must be equal.")
    source_names = source.columns or []
    matches = match_names(data.columns or [], source_names)
    if not source.splits or not matches:
        return source
    for name in source_names:
        if name not in matches.values():
            raise DataError(f"The source's column '{name}' is not in the data. Rename it, or select columns.")
    order = [source_names.index(matches[name]) for name in data.columns or []]
    aligned = copy.copy(source)
    aligned.splits = {split: rows[:, order] for split, rows in source.splits.items()}
    return aligned


def fit_table_transform(data: Distribution, source: Distribution, dry_run: bool = False) -> TableTransform:
    """Fit the transform to the training rows of `data`. A `source` in the data's units shares its scaling.

    A `dry_run` does not train the discrete model.
    """
    with use_random_stream(0, "space"), single_threaded():
        transform, train = fit_scaling(data, source)
        if transform.given_variable_indices or transform.variable_indices:
            transform = fit_discrete_part(
                transform, train, data.get_points("validation", MOMENT_SAMPLE_SIZE), dry_run
            )
        if transform.condition_dim > MAX_COLUMNS:
            raise DataError(
                f"The conditions and discrete columns give {transform.condition_dim:,} features, and the "
                f"limit is {MAX_COLUMNS:,}. Remove columns with data.exclude=[a,b]."
            )
        row_count = count_fitted_rows(transform)
        rows = transform.dequantize(train[:row_count] if len(train) else transform.decode(transform.trend))
        if isinstance(data, TableDataset) and source.is_standard_normal:
            transform = fit_linear_model(transform, rows)
        rows = rows[:LOG_SCALE_ROWS]
        log_weights = transform.compute_log_weight(rows)
        cond = transform.compute_condition(rows)
        if cond is not None:  # in training, an inactive coordinate is noise, which adds half a nat
            log_weights = log_weights + 0.5 * (~transform.find_active_dims(cond)).sum(1)
        return replace(transform, log_scale=-float(log_weights[log_weights.isfinite()].mean()))


def fit_linear_model(transform: TableTransform, rows: Tensor) -> TableTransform:
    """Return `transform` with the trend and the whitening of the dequantized `rows`."""
    if not transform.has_numbers:
        return transform
    parts = transform.split_parts(rows)
    cond = transform.expand_template(parts.template)
    u = transform.scaling.forward(parts.numbers)
    predictors = (rows[:, :0] if cond is None else cond).to(torch.float64, copy=True)
    count = transform.numeric_condition_dim
    if count:
        predictors[:, :count] *= find_relevant_predictors(predictors, u.nan_to_num())[:count]
    trend, whitening = fit_trend_and_whitening(predictors, u, transform.masked_dims)
    return replace(transform, trend=trend, whitening=whitening)


def fit_discrete_part(
    transform: TableTransform, train: Tensor, validation: Tensor, dry_run: bool
) -> TableTransform:
    """Return `transform` with a trained discrete model, and with the features of each state."""

    def extract_contexts(rows: Tensor) -> Tensor:
        blocks = rows[:MAX_DISCRETE_ROWS].split(LOG_SCALE_ROWS)
        return torch.cat([transform.extract_context(transform.split_parts(x).template) for x in blocks])

    indices = transform.given_variable_indices + transform.variable_indices
    columns = [transform.columns[index] for index in indices]
    variables = [
        Variable(column.state_count, len(column.point_masses) if isinstance(column, NumericColumn) else 0)
        for column in columns
    ]
    number_count = len(transform.numeric_condition_indices)
    given_count = len(transform.given_variable_indices)
    contexts = extract_contexts(train)
    discrete = fit_autoregressive_model(
        number_count,
        variables[:given_count],
        variables[given_count:],
        contexts,
        extract_contexts(validation),
        dry_run,
    )
    sample = train[: max(1000, min(MAX_DISCRETE_ROWS, MAX_FITTED_VALUES // train.shape[1]))]
    u = transform.scaling.forward(transform.split_parts(sample).numbers)
    states = contexts[: len(u), number_count:].long().T
    embeddings = discrete.weights["embeddings"].split([variable.size for variable in variables])
    features = {}
    for position, index in enumerate(indices):
        table = fit_state_features(variables[position], states[position], u, embeddings[position])
        is_flag = index in transform.masked_columns and len(table) == 2  # its mask says as much
        features[index] = table[:, :0] if is_flag else table
    return replace(transform, discrete=discrete, state_features=features)


def extract_training_numbers(codec: RowCodec, train: Tensor) -> dict[int, Tensor]:
    """Return the numbers of each continuous column and numeric condition, by column index.

    A column that is rarely continuous gives all its values, so that its moments disclose no record.
    """
    if codec.is_plain:
        return dict(enumerate(train.T))
    numbers = {}
    all_values = codec.compute_modeled_values(train[:MAX_DISCRETE_ROWS])
    for index, (column, values) in enumerate(zip(codec.columns, all_values, strict=True)):
        if isinstance(column, ContinuousColumn):
            is_continuous = column.is_continuous_state(
                column.encode_states(values, codec.get_precision(train))
            )
            continuous = column.extract_numbers(values[is_continuous])
            if len(continuous) < MIN_CONTINUOUS_VALUES:
                continuous = torch.cat([values[~values.isnan()], values.new_tensor(column.observed_range)])
            numbers[index] = continuous
    return numbers


def fit_scaling(data: Distribution, source: Distribution) -> tuple[TableTransform, Tensor]:
    """Return a transform that only scales each column, and the training points that it was fitted to."""
    if isinstance(data, TableDataset):
        schema = data.schema
    else:
        names = data.columns or get_default_names(data.dim)
        schema = TableSchema([ContinuousColumn(name=name) for name in names])
    if data.has_samples:
        distributions = [data] if source.is_standard_normal else [data, source]
        train, *others = [
            d.splits["train"] if d.splits else d.sample(MOMENT_SAMPLE_SIZE) for d in distributions
        ]
        numbers = extract_training_numbers(RowCodec(schema.columns, train.dtype == torch.float64), train)
        mean, scale = moments = torch.zeros(2, data.dim, dtype=torch.float64)
        for index, values in numbers.items():
            moments[:, index] = compute_moments([values, *(points[:, index] for points in others)])
    else:
        mean, scale = estimate_moments(data)
        train = torch.zeros(0, data.dim)
    if not (mean.isfinite().all() and scale.isfinite().all()):
        raise DataError(
            "The mean or the variance of the data is not finite. Rescale or remove extreme values."
        )
    if not data.standardise:
        mean = torch.zeros_like(mean)
        scale = torch.ones_like(scale)
    if data.has_shared_scale:
        scale = (scale > 0) * scale.square().mean().sqrt()

    columns = [
        column if column_scale else convert_to_constant(column, column_mean)
        for column, column_mean, column_scale in zip(
            schema.columns, mean.tolist(), scale.tolist(), strict=True
        )
    ]
    codec = RowCodec(columns, train.dtype == torch.float64)
    if not codec.numeric_indices and not any(
        columns[index].state_count > 1 for index in codec.variable_indices
    ):
        raise DataError("Every modeled column is constant or computed, so there is no distribution to learn.")

    def fit_columns(indices: list[int]) -> ColumnScaling:
        continuous = [column for index in indices if isinstance(column := columns[index], ContinuousColumn)]
        steps = scale.new_tensor([column.step for column in continuous])
        deviations = torch.hypot(scale[indices], steps / 12**0.5)  # after dequantization
        warped = {i: (numbers[indices[i]], column.step) for i, column in enumerate(continuous) if column.warp}
        # A conditional density is narrow, and a warp of the whole range would distort it near a bound.
        bounds = {
            i: (column.low - column.step / 2, column.high + column.step / 2)
            for i, column in enumerate(continuous)
            if codec.numeric_condition_indices
            and column.warp == "bounded"
            and min(-column.low, column.high) < math.inf
        }
        return ColumnScaling.fit(mean[indices], deviations.where(deviations > 0, 1.0), warped, bounds)

    transform = TableTransform(
        replace(schema, columns=columns),
        fit_columns(codec.numeric_indices),
        fit_columns(codec.numeric_condition_indices),
        AutoregressiveModel(0, [], [], {}),
        state_features={
            index: torch.empty(columns[index].state_count, 0)
            for index in codec.given_variable_indices + codec.variable_indices
        },
        trend=mean.new_zeros(1, len(codec.numeric_indices)),
        whitening=None,
        is_float64=codec.is_float64,
        log_scale=0.0,
    )
    return transform, train


def convert_to_constant(column: AnyColumn, value: float) -> AnyColumn:
    """Return `column` as a constant if nothing but its numbers could vary, and those all equal `value`."""
    if not isinstance(column, ContinuousColumn) or column.step or column.is_condition or column.is_variable:
        return column
    return DiscreteColumn(
        name=column.name,
        point_masses=[value],
        is_integer=value.is_integer(),
        date_format=column.date_format,
        formula=column.formula,
    )


def count_fitted_rows(transform: TableTransform) -> int:
    """Return the number of rows to use for a regression, which bounds its memory."""
    return max(1000, MAX_FITTED_VALUES // (transform.condition_dim + len(transform.columns)))


def compute_moments(samples: list[Tensor]) -> Tensor:
    """Return the mean and standard deviation of an equal mixture of `samples`. A constant gives exactly 0."""
    shift = samples[0][0].double()
    moments = [torch.std_mean(values - shift.expand(1), correction=0) for values in samples]
    deviations, means = torch.tensor(moments, dtype=torch.float64).T
    return torch.stack([shift + means.mean(), (deviations.square().mean() + means.var(correction=0)).sqrt()])


@torch.no_grad()
def estimate_moments(energy: Distribution, max_rounds: int = 200, n: int = 4096) -> tuple[Tensor, Tensor]:
    """Estimate the mean and the standard deviation of `energy` by adaptive importance sampling.

    Each round draws `n` points from a widened Gaussian and refits it, with the weights tempered until the
    effective sample size is n / 10. Unlike reverse KL, this covers every mode that it finds.
    """
    mean = torch.zeros(energy.dim, dtype=torch.float64)
    scale = torch.full_like(mean, 3.0)
    widening = 1 + 1 / (1 + energy.dim)
    inverse_temperatures = 0.5 ** torch.arange(64.0, dtype=torch.float64)[:, None]
    converged_rounds = 0
    for _ in range(max_rounds):
        noise = torch.randn(n, energy.dim, dtype=torch.float64)
        x = mean + widening * scale * noise
        log_prob = energy.log_prob(x.float())
        if log_prob.shape != (n,) or not log_prob.isfinite().all():
            raise DataError(
                "The energy must return one finite value for each row, anywhere in space. "
                "Reparameterize a bounded variable, for example by its logarithm."
            )
        tempered_weights = (inverse_temperatures * (log_prob + 0.5 * noise.square().sum(1))).softmax(1)
        weights = tempered_weights[(tempered_weights.square().sum(1) < 10 / n).int().argmax()]
        shift = weights @ x - mean
        new_scale = (weights @ (x - mean - shift).square()).sqrt()
        if (shift.abs() < 0.2 * scale).all() and ((new_scale / scale).log().abs() < 0.1).all():
            converged_rounds += 1
        mean = mean + shift
        scale = new_scale
        if converged_rounds == 5:
            break
    return mean, scale
