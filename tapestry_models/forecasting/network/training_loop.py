"""The training loop, which trains any number of networks of one `Shape` as a single batched model."""

from collections.abc import Iterable, Sequence
from functools import partial, reduce

import numpy as np
import torch

from tapestry_models.forecasting.network.loader import BATCH_SIZE, BatchLoader, BatchMember
from tapestry_models.forecasting.network.model import get_model
from tapestry_models.forecasting.network.optimizer import Optimizer
from tapestry_models.forecasting.network.shape import Shape
from tapestry_models.recipes.network import Fitting

SEED_STEP = 10_000  # Component `i` uses the seed `run.seed + i * SEED_STEP`.
# Finished members stay in the batch until they reach this fraction, as removing them is costly.
DROP_SHARE = 0.15


class Trainer:
    """Trains batch members that have equal steps per epoch, and either all or no validation episodes."""

    def __init__(
        self, batch_members: Sequence[BatchMember], shape: Shape, fitting: Fitting, device: str
    ) -> None:
        self.batch_members, self.fitting, self.model = list(batch_members), fitting, get_model(shape, device)
        self.epoch = 0
        self.weights: dict[BatchMember, np.ndarray] = {}  # Final weights of finished members.
        seeds = [batch_member.run.seed + SEED_STEP * batch_member.component for batch_member in batch_members]
        self.generators = [torch.Generator(device).manual_seed(seed) for seed in seeds]
        self.training_loader = BatchLoader(batch_members, shape, False, device)
        initial_weights = np.stack(
            [self.model.layout.initialize_parameters(np.random.default_rng(seed)) for seed in seeds]
        )
        loss = partial(self.training_loader.compute_loss, self.model)
        self.optimizer = Optimizer(
            self.model.layout, torch.tensor(initial_weights, device=device), loss, fitting.averaging
        )
        self.validation_loader = (
            BatchLoader(batch_members, shape, True, device) if batch_members[0].run.split.validation else None
        )
        if self.validation_loader:
            validation_sample = self.validation_loader.sample(fitting.validation, self.generators)
            self.validation_batches = validation_sample.split(BATCH_SIZE if fitting.validation.cells else 1)

    @property
    def running(self) -> list[BatchMember]:
        return [batch_member for batch_member in self.batch_members if batch_member not in self.weights]

    def train_epoch(self) -> None:
        self.epoch += 1
        for batch in self.training_loader.sample(self.fitting.training, self.generators).split(BATCH_SIZE):
            self.optimizer.step(batch)

    @torch.no_grad()
    def validate(self) -> np.ndarray:
        """Return each batch member's validation loss, with the same inputs, cells and noise on every call."""
        assert self.validation_loader
        parameters = self.model.layout.split_parameters(self.optimizer.average)
        losses = [
            self.validation_loader.compute_loss(self.model, parameters, batch)
            for batch in self.validation_batches
        ]
        # Fixed summation order for any batch size.
        return reduce(torch.add, losses).cpu().numpy()

    def end_epoch(self, finished: Iterable[BatchMember]) -> None:
        """Store the weights of the `finished` batch members and resample the inputs of the others."""
        for batch_member in finished:
            self.weights[batch_member] = (
                self.optimizer.average[self.batch_members.index(batch_member)].cpu().numpy().copy()
            )
        running = self.running
        self.training_loader.redraw(running)
        if 0 < len(running) <= (1 - DROP_SHARE) * len(self.batch_members):
            self._keep_members([self.batch_members.index(batch_member) for batch_member in running])

    def _keep_members(self, indices: list[int]) -> None:
        self.batch_members = [self.batch_members[index] for index in indices]
        self.generators = [self.generators[index] for index in indices]
        self.training_loader.keep_members(indices)
        self.optimizer.keep_members(indices)
        if self.validation_loader:
            self.validation_batches = [
                type(batch)(*(tensor[indices] for tensor in batch)) for batch in self.validation_batches
            ]
