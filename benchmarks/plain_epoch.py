"""The reference for training speed: one epoch of one C1 component under the study's setting."""

from time import process_time
from unittest.mock import patch

from tapestry_models.data.training import Training
from tapestry_models.forecasting.network.cpu import use_cpu_kernels
from tapestry_models.forecasting.network.episodes import build_split
from tapestry_models.forecasting.network.loader import BatchMember, TrainingRun
from tapestry_models.forecasting.network.model import NetworkModel
from tapestry_models.forecasting.network.shape import Shape
from tapestry_models.forecasting.network.training_loop import Trainer
from tapestry_models.recipes.network import PLAIN, Network
from tapestry_models.signals import TARGETS


def measure_plain_epoch_seconds(training: Training, folded: bool, repeats: int = 2) -> float:
    """Return the minimum CPU seconds per epoch on one thread, excluding setup and validation.

    `training` must be limited to C1's seasons. `folded=False` selects the study's decoder.
    """
    spec, seconds = Network(fitting=PLAIN), []
    with (
        use_cpu_kernels(),
        patch.object(
            NetworkModel, "decode_folded", NetworkModel.decode_folded if folded else NetworkModel.decode
        ),
    ):
        batch_member = BatchMember(TrainingRun(build_split(spec, training, TARGETS, 42, inner=False), 42), 0)
        trainer = Trainer([batch_member], Shape.from_architecture(spec.architecture, ()), PLAIN, "cpu")
        for _ in range(repeats):
            start = process_time()
            trainer.train_epoch()
            seconds.append(process_time() - start)
    return min(seconds)
