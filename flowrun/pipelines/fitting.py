"""Training of one run: resuming the trainer, and writing its checkpoints and snapshots."""

import torch

from flowrun.core import distributed
from flowrun.core.errors import CorruptRunError, DivergenceError, StepLimitError
from flowrun.core.files import save_tensors
from flowrun.core.logging import logger
from flowrun.data.transforms import TrainingData
from flowrun.inference.dispatch import create_trained_flow
from flowrun.models.flows.base import Flow
from flowrun.pipelines import checkpoints
from flowrun.pipelines.builders import TrainingSetup
from flowrun.runs.directory import RETRAIN_HINT, STATE_FILE, RunDirectory
from flowrun.training.tensorboard import TensorBoardLogger
from flowrun.training.trainer import Trainer


class RunCallbacks:
    """Writes the trainer's checkpoints and snapshots into `run`."""

    def __init__(self, run: RunDirectory, data: TrainingData, uses_tensorboard: bool) -> None:
        self.run = run
        self.data = data
        is_writer = uses_tensorboard and distributed.is_main_process()
        self.tensorboard = TensorBoardLogger(run.path / "tensorboard") if is_writer else None

    def save_checkpoint(self, trainer: Trainer) -> None:
        if not distributed.is_main_process():
            return
        state = trainer.state
        checkpoints.save_trainer_state(self.run, trainer.state_dict())
        self.run.write_history(state.history)
        if self.tensorboard is not None:
            self.tensorboard.write_history(state.history)
        checkpoints.save_flow(
            self.run,
            state.best_weights,
            self.data,
            step=state.step,
            best_step=state.best_step,
            seconds=round(state.seconds, 2),
            validation=next(row["validation"] for row in state.history if row["step"] == state.best_step),
        )

    def save_snapshot(self, trainer: Trainer) -> None:
        step = trainer.state.step
        save_tensors(self.run.get_snapshot_path(step), trainer.ema_model.state_dict())
        if isinstance(trainer.ema_model, Flow):
            trained = create_trained_flow(
                trainer.ema_model, self.data.transform, self.data.source, trainer.device
            )
            trained.save_preview(self.run.path / "samples" / f"step-{step:07}.png")


def fit_run(run: RunDirectory, setup: TrainingSetup, data: TrainingData, device: torch.device) -> None:
    """Train the locked `run` to its end, from its checkpoint if it has one."""
    assert setup.trainer_config is not None and setup.loss_module is not None
    config = setup.trainer_config
    trainer = Trainer(config, setup.loss_module, run.config["seed"])
    callbacks = RunCallbacks(run, data, config.tensorboard)
    if run.manifest.weights is None:
        logger.info(f"Training {run.name} on {device}.")
    else:
        try:
            trainer.load_state_dict(checkpoints.load_trainer_state(run))
        except (KeyError, TypeError, RuntimeError) as error:
            raise CorruptRunError(
                f"{run.path / STATE_FILE} is not this run's checkpoint. {RETRAIN_HINT}"
            ) from error
        distributed.barrier()
        callbacks.save_checkpoint(trainer)  # a kill may have left the other files one checkpoint behind
        logger.info(f"Resuming {run.name} from step {trainer.state.step}.")
    try:
        trainer.fit(callbacks)
    except StepLimitError:
        raise
    except DivergenceError as error:
        kept = f" The checkpoint of step {run.manifest.step} is kept." if run.manifest.step else ""
        raise DivergenceError(
            f"Training diverged by step {trainer.state.step}. {error}{kept} "
            f"Try a trainer.lr below {config.peak_learning_rate:.2g}."
        ) from error
    state = trainer.state
    if state.step < config.steps:
        logger.info(f"Stopped early at step {state.step}: the validation loss no longer improved.")
    if state.rollback_count:
        logger.info(
            f"Rollbacks: {state.rollback_count}. Each restored the best weights and halved the learning rate."
        )
    if state.best_step < state.step:
        logger.info(f"Kept the weights of step {state.best_step}, which had the best validation loss.")
