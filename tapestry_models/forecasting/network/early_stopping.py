"""Early stopping on validation weeks, and the refit on all weeks for the best number of epochs."""

from collections.abc import Mapping
from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np

from tapestry_models.errors import TapestryError
from tapestry_models.forecasting.network.loader import BatchMember
from tapestry_models.forecasting.network.shape import Shape
from tapestry_models.forecasting.network.training_loop import Trainer
from tapestry_models.recipes.network import Fitting


class RefitResult(NamedTuple):
    weights: np.ndarray
    epochs: int


class EpochSearch:
    """Trains each batch member for `epochs`, or until `patience` epochs pass without improvement."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self._best_loss = dict.fromkeys(trainer.batch_members, np.inf)
        self.best_epoch = dict.fromkeys(trainer.batch_members, 1)

    def advance(self) -> None:
        trainer = self._trainer
        if not (running := trainer.running):
            return
        trainer.train_epoch()
        losses = dict(zip(trainer.batch_members, trainer.validate(), strict=True))
        if trainer.epoch == 1 and not np.isfinite(list(losses.values())).all():
            raise TapestryError(
                "The network's loss is not finite. Check for extreme values in its training data."
            )
        for batch_member in running:
            if losses[batch_member] < self._best_loss[batch_member]:
                self._best_loss[batch_member], self.best_epoch[batch_member] = (
                    losses[batch_member],
                    trainer.epoch,
                )
        trainer.end_epoch(filter(self._should_stop, running))

    def _should_stop(self, batch_member: BatchMember) -> bool:
        fitting = self._trainer.fitting
        return self._trainer.epoch >= min(fitting.epochs, self.best_epoch[batch_member] + fitting.patience)


def search_and_refit(
    inner: Mapping[BatchMember, BatchMember],
    shape: Shape,
    fitting: Fitting,
    device: str,
    executor: Executor | None = None,
) -> dict[BatchMember, RefitResult]:
    """Refit each key of `inner` for the best epoch count of the batch member that it maps to.

    The search leads the refit by `patience` epochs, so a best epoch is final when the refit reaches it. The
    search can therefore run concurrently on `executor` with the same result.
    """
    search = EpochSearch(Trainer(list(inner.values()), shape, fitting, device))
    refit = Trainer(list(inner), shape, fitting, device)
    for _ in range(min(fitting.patience, fitting.epochs)):
        search.advance()
    while refit.running:
        if executor:
            future = executor.submit(search.advance)
            refit.train_epoch()
            future.result()
        else:
            search.advance()
            refit.train_epoch()
        refit.end_epoch(
            batch_member
            for batch_member in refit.running
            if search.best_epoch[inner[batch_member]] == refit.epoch
        )
    return {
        batch_member: RefitResult(refit.weights[batch_member], search.best_epoch[inner[batch_member]])
        for batch_member in inner
    }
