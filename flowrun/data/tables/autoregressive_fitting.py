"""Maximum likelihood training of an `AutoregressiveModel`."""

import copy
import math

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from flowrun.core.logging import create_progress_bar
from flowrun.data.tables.autoregressive import AutoregressiveModel
from flowrun.data.tables.autoregressive_loss import WIDTH, AutoregressiveLoss, Variable, count_states
from flowrun.data.tables.discrete import invert_cdf

BATCH_SIZE = 256
LEARNING_RATE = 0.015
WARMUP_STEPS = 10
EMA_LAG = 6  # the average spans about this fraction, inverted, of the steps so far
# The regularization at REFERENCE_ROW_COUNT rows. It falls with the root of the number of rows.
REFERENCE_ROW_COUNT = 2500
WEIGHT_DECAY = 0.4
DROPOUT = 0.2
MAX_REGULARIZATION_FACTOR = 1.5
EPOCH_COUNT = 20
MIN_STEPS = 400
MAX_STEPS = 4000
MAX_MULTIPLICATIONS = 3e11  # in the forward passes of a whole fit, which bounds the time for a wide table
MAX_VALIDATION_ROWS = 4096
MAX_VALIDATIONS_WITHOUT_GAIN = 6
MIN_GAIN = 1e-3  # in nats for each row
MAX_MEMORIZABLE_ROWS = 1000
MEMORIZATION_PENALTY = 8.0  # the weight of the gap between the validation and the training loss
FULL_PENALTY_ROWS = 240  # above this, that weight falls with the square of the number of rows
MAX_DETERMINED_LOSS = 0.75  # of a variable that others largely determine, relative to its loss without them
DEPENDENCE_SCALES = (0.0, 0.2, 0.4, 0.6, 0.8, 1.0, 1.5, 2.0)
MAX_CALIBRATION_VALUES = 2**20
CALIBRATION_ROUNDS = 3


def fit_autoregressive_model(
    number_count: int,
    given: list[Variable],
    modeled: list[Variable],
    train: Tensor,
    validation: Tensor,
    dry_run: bool = False,
) -> AutoregressiveModel:
    """Return the model of the `train` contexts. A `dry_run` leaves its variables independent."""
    loss = AutoregressiveLoss(number_count, given, modeled, train)
    if dry_run or not modeled:
        return loss.create_model()
    has_inputs = train.shape[1] > 1
    model = train_model(loss, train, validation[:MAX_VALIDATION_ROWS]) if has_inputs else loss.create_model()
    if has_inputs and len(train) <= MAX_MEMORIZABLE_ROWS:
        limit_memorization(model, loss.log_counts, train, validation)
    calibrate_frequencies(model, modeled, torch.cat([train, validation]))
    return model


def count_steps(row_count: int, sizes: list[int]) -> int:
    multiplications = BATCH_SIZE * WIDTH * sum(WIDTH + size for size in sizes)
    steps = min(EPOCH_COUNT * row_count / BATCH_SIZE, MAX_STEPS, MAX_MULTIPLICATIONS / multiplications)
    return max(MIN_STEPS, int(steps))


def train_model(loss: AutoregressiveLoss, train: Tensor, validation: Tensor) -> AutoregressiveModel:
    """Minimize `loss` while `validation` improves, and return the best moving average of the weights."""
    step_count = count_steps(len(train), loss.sizes)
    validation_interval = max(5, min(200, len(train) // BATCH_SIZE))
    regularization = min(MAX_REGULARIZATION_FACTOR, math.sqrt(REFERENCE_ROW_COUNT / len(train)))
    parameters = list(loss.parameters())
    optimizer = torch.optim.AdamW(
        parameters, betas=(0.9, 0.99), weight_decay=regularization * WEIGHT_DECAY, fused=True
    )
    average = copy.deepcopy(loss).requires_grad_(False)

    def measure_losses() -> Tensor:
        return torch.stack([len(rows) * average(rows) for rows in validation.split(BATCH_SIZE)]).sum(0) / len(
            validation
        )

    # On a small table, `limit_memorization` resets an overfitted variable, so it must not stop the others.
    max_losses = measure_losses() if len(train) <= MAX_MEMORIZABLE_ROWS else None

    def validate() -> float:
        return float((measure_losses() if max_losses is None else measure_losses().minimum(max_losses)).sum())

    best_model = average.create_model()
    best_loss = validate()
    validations_since_gain = 0
    with create_progress_bar(step_count, "step", delay=2) as bar, torch.enable_grad():
        bar.set_description("Discrete columns", refresh=False)
        for step in range(1, step_count + 1):
            schedule = min(step / WARMUP_STEPS, 1 - (step - 1) / step_count)
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * schedule
            optimizer.zero_grad()
            batch = train[torch.randint(len(train), (BATCH_SIZE,))] if len(train) > BATCH_SIZE else train
            loss(batch, regularization * DROPOUT).sum().backward()
            optimizer.step()
            with torch.no_grad():
                torch._foreach_lerp_(list(average.parameters()), parameters, EMA_LAG / (step + EMA_LAG))  # type: ignore[arg-type]
            bar.update()
            if step % validation_interval and step < step_count:
                continue
            validation_loss = validate()
            validations_since_gain = (
                0 if validation_loss < best_loss - MIN_GAIN else validations_since_gain + 1
            )
            if validation_loss < best_loss:
                best_loss = validation_loss
                best_model = average.create_model()
            if validations_since_gain == MAX_VALIDATIONS_WITHOUT_GAIN:
                break
    return best_model


def limit_memorization(
    model: AutoregressiveModel, log_counts: Tensor, train: Tensor, validation: Tensor
) -> None:
    """Scale how far each variable of `model` departs from its frequencies, which are the `log_counts`.

    On a small table, the weights of the best validation loss still fit the training rows much better than
    others, so samples lie near them. A penalty on that gap keeps only the dependencies that generalize.
    """
    penalty = MEMORIZATION_PENALTY * min(1, FULL_PENALTY_ROWS / len(train)) ** 2
    contexts = torch.cat([train, validation])
    conditions, states = contexts.tensor_split([contexts.shape[1] - len(model.sizes)], dim=1)
    predictions = list(model.iter_variables(conditions, lambda variable, _: states[:, variable].long()))
    parameters = (
        x.split(model.sizes) for x in (log_counts, model.weights["outputs"], model.weights["output_biases"])
    )
    for (log_probs, targets), base, outputs, biases in zip(predictions, *parameters, strict=True):
        scales = torch.tensor(DEPENDENCE_SCALES)
        losses = torch.stack(
            [cross_entropy(base + scale * (log_probs - base), targets, reduction="none") for scale in scales]
        )
        training_losses, validation_losses = (
            part.mean(1) for part in losses.tensor_split([len(train)], dim=1)
        )
        is_determined = validation_losses.min() < MAX_DETERMINED_LOSS * validation_losses[0]
        weight = min(1, penalty) if is_determined else penalty
        best_scale = scales[(validation_losses + weight * (validation_losses - training_losses)).argmin()]
        outputs.mul_(best_scale)
        biases.copy_(base + best_scale * (biases - base))


def calibrate_frequencies(model: AutoregressiveModel, modeled: list[Variable], contexts: Tensor) -> None:
    """Shift the output biases of `model`, so that its samples have the frequencies of states in `contexts`.

    Dropout, averaging and early stopping each bias those frequencies. One pass of sampling corrects each
    variable in turn.
    """
    row_count = min(20 * len(contexts), max(1024, MAX_CALIBRATION_VALUES // max(16, *model.sizes)))
    conditions, states = contexts.tensor_split([contexts.shape[1] - len(modeled)], dim=1)
    counts = count_states(modeled, states)
    biases = model.weights["output_biases"].split(model.sizes)

    def calibrate_and_sample(variable: int, log_probs: Tensor) -> Tensor:
        for _ in range(CALIBRATION_ROUNDS):
            ratios = counts[variable] / counts[variable].sum() / log_probs.exp().mean(0)
            shifts = ratios.log().clamp(-0.5, 0.5)
            biases[variable].add_(shifts.float())
            log_probs = (log_probs + shifts).log_softmax(1)
        stratified = (torch.randperm(row_count).double() + 0.5) / row_count
        return invert_cdf(log_probs.exp(), stratified)

    for _ in model.iter_variables(conditions[torch.arange(row_count) % len(contexts)], calibrate_and_sample):
        pass
