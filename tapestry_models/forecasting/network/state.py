"""The stored state of a fitted network. A fit without training data has an empty state."""

from typing import NamedTuple

import numpy as np

from tapestry_models.notes import add_note
from tapestry_models.recipes.network import Network
from tapestry_models.signals import TARGETS


class NetworkState(NamedTuple):
    weights: np.ndarray  # [batch_member, parameter]
    components: np.ndarray  # [batch_member]
    epochs: np.ndarray  # [batch_member]
    learned: np.ndarray  # [target]: whether the target had training labels.
    covariates: np.ndarray  # [recipe covariate]: whether the series was in the training data.
    centre: np.ndarray  # [series, location]
    spread: np.ndarray

    def list_covariates(self, spec: Network) -> list[str]:
        requested = spec.architecture.covariate_signals
        return [signal for signal, present in zip(requested, self.covariates, strict=True) if present]


def note_missing_signals(spec: Network, fitted: NetworkState | None) -> None:
    """Add notes for targets without training data and for covariates that the network cannot use."""
    if untrained := [
        target for index, target in enumerate(TARGETS) if not (fitted and fitted.learned[index])
    ]:
        add_note(f"The network has no training data for {', '.join(untrained)}, so the baseline stands in.")
    used = fitted.list_covariates(spec) if fitted else ()
    if fitted and (
        absent := [signal for signal in spec.architecture.covariate_signals if signal not in used]
    ):
        add_note(f"The network runs without {', '.join(absent)}, which its recipe names but the data lacks.")
    centres = fitted.centre[len(TARGETS) :] if fitted else ()
    if always_masked := [
        signal for signal, centre in zip(used, centres, strict=True) if np.isnan(centre).all()
    ]:
        add_note(
            f"The network runs without {', '.join(always_masked)}, which its training inputs never showed."
        )
