"""Writes a run's best and last checkpoints, and restores the training state."""

from dataclasses import dataclass, field
from typing import Any

from yolodata.core.errors import YoloError
from yolov3.checkpoint.metrics import METRICS_KEY, ValidationMetrics
from yolov3.checkpoint.native import is_finite, load_training_tensors, read_checkpoint_metadata, save_checkpoint
from yolov3.checkpoint.runs import Run
from yolov3.training.events import EpochRecord
from yolov3.training.step import TrainStep


@dataclass
class TrainerState:
    """The position of a run. With the tensors of `TrainStep.state_dict`, it is all that resuming needs."""

    batch_size: int
    epoch: int = 0
    """The number of completed epochs."""
    position: int = 0
    """The number of images of the current epoch that were trained on."""
    seconds: float = 0
    finished: bool = False
    history: list[EpochRecord] = field(default_factory=list)

    def advance(self, image_count: int, epoch_length: int) -> None:
        """Count `image_count` more images, and start the next epoch after `epoch_length` images."""
        self.position += image_count
        if self.position >= epoch_length:
            self.epoch, self.position = self.epoch + 1, 0


def read_trainer_state(run: Run) -> TrainerState:
    """Return the state in the last checkpoint of `run`."""
    saved_state = read_checkpoint_metadata(run.last).get("training")
    if not saved_state:
        raise YoloError(f"{run.last} holds no training state. Start a new run with it as `weights`.")
    history = [EpochRecord(*record) for record in saved_state["history"]]
    return TrainerState(**saved_state | {"history": history})


@dataclass(frozen=True)
class Checkpointer:
    """Saves `train_step` in `run`. Every rank calls the methods, and only the one with `is_writer` writes."""

    run: Run
    train_step: TrainStep
    metadata: dict[str, Any]
    """Top-level metadata keys for every checkpoint."""
    is_writer: bool

    def restore(self) -> TrainerState:
        """Load the last checkpoint's training state into `train_step`, and return the run's position."""
        state = read_trainer_state(self.run)
        try:
            self.train_step.load_state_dict(load_training_tensors(self.run.last))
        except (KeyError, RuntimeError) as error:
            raise YoloError(
                f"The training state in {self.run.last} does not match {self.run.settings_file}. Start a new run with "
                f"`weights` {self.run.folder}."
            ) from error
        return state

    def save_best(self, metrics: ValidationMetrics) -> None:
        """Save the EMA weights with their validation `metrics`."""
        if self.is_writer:
            save_checkpoint(self.run.best, self.train_step.ema.model, self.metadata | {METRICS_KEY: metrics._asdict()})

    def save_last(self, state: TrainerState) -> None:
        """Save the EMA weights with `state` and the training tensors."""
        if self.is_writer:
            metadata = self.metadata | {"training": vars(state)}
            save_checkpoint(self.run.last, self.train_step.ema.model, metadata, self.train_step.state_dict())

    def require_saveable(self) -> None:
        """Raise `YoloError` if the run directory was removed or a weight is not finite."""
        if self.is_writer and not self.run.settings_file.exists():
            raise YoloError(
                f"{self.run.folder} was deleted or moved during training, so the run has stopped. If it was moved, "
                "resume it from its new location."
            )
        if not (is_finite(self.train_step.model) and is_finite(self.train_step.ema.model)):
            raise YoloError(
                f"Training diverged: the weights are no longer finite. The checkpoints in {self.run.folder} precede "
                "the divergence. Start a new run with a lower `learning_rate`."
            )
