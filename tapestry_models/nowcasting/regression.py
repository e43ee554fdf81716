"""Fitting and applying the ridge and tree nowcasters: one model per target, for the four newest weeks."""

from collections.abc import Callable

import numpy as np

from tapestry_models.data.state import State
from tapestry_models.data.training import Training
from tapestry_models.notes import add_note
from tapestry_models.nowcasting import ridge, tree
from tapestry_models.nowcasting.levels import Levels, compute_shortfall, shift_recent
from tapestry_models.nowcasting.revisions import CORRECTED_AGES
from tapestry_models.places import LOCATIONS, SCORED
from tapestry_models.recipes.reporting import Correction, Nowcaster, covers_signal
from tapestry_models.reporting.arrays import MAX_SHIFT
from tapestry_models.reporting.artificial import ArtificialReports
from tapestry_models.reporting.timing import compute_timing
from tapestry_models.signals import TARGETS
from tapestry_models.weeks import get_season_weeks

MODELS = {"ridge": ridge, "tree": tree}
REPORTS_PER_EPISODE = 2
RANDOM_STREAM = 7  # A random stream ID, distinct from other generators that use the same seed.


def list_input_signals(spec: Nowcaster) -> tuple[str, ...]:
    """Return the nowcaster's input signals, in the order of its histories' signal axis."""
    return (*TARGETS, *spec.covariate_signals)


def get_target_model(state: State, target: str) -> State:
    """Return the arrays of the model for `target`; empty if it has none."""
    return {key.split(".")[1]: array for key, array in state.items() if key.startswith(f"{target}.")}


def correct_histories(
    correction: Correction, state: State, histories: np.ndarray, origins: np.ndarray
) -> None:
    """Correct `histories[episode, signal, age, location]` in place.

    Its first signals must be those of `list_input_signals`.
    """
    spec = correction.nowcaster
    levels = Levels(histories, origins, spec.covariate_signals)
    shift = np.zeros((len(origins), len(TARGETS), CORRECTED_AGES, len(LOCATIONS)), np.float32)
    for index, target in enumerate(TARGETS):
        if covers_signal(correction.signals, target) and (model := get_target_model(state, target)):
            shift[:, index] = MODELS[spec.kind].predict(model, levels, index)
    shift.clip(-MAX_SHIFT, MAX_SHIFT, out=shift)
    shift *= correction.strength
    shift_recent(histories, shift, levels.floor)


class TrainingPairs:
    """Artificial reports of every training episode, paired with their settled values."""

    def __init__(self, spec: Nowcaster, training: Training, seed: int) -> None:
        self.spec = spec
        if absent := [signal for signal in spec.covariate_signals if not training.panel.has(signal)]:
            add_note(f"The tree nowcaster runs without {', '.join(absent)}: the training data has none.")
        weeks = np.array([week for season in training.seasons for week in get_season_weeks(season)], int)
        origins = weeks[np.isfinite(training.panel.histories(TARGETS, weeks, CORRECTED_AGES)).any((1, 2, 3))]
        reports = ArtificialReports(spec.errors, training, list_input_signals(spec))
        draw, rng = reports(origins), np.random.default_rng([seed, RANDOM_STREAM])
        self.origins = np.tile(origins, REPORTS_PER_EPISODE)
        self.reported = np.concatenate([draw(rng) for _ in range(REPORTS_PER_EPISODE)])
        self.settled = training.panel.histories(TARGETS, self.origins, CORRECTED_AGES)
        donates = reports.library.donates
        self.targets = [
            target
            for index, target in enumerate(TARGETS)
            if donates[index] and covers_signal(spec.signals, target)
        ]
        self._held_out_states: dict[float, State] = {}

    def fit(self, excluded_season: float | None = None) -> State:
        """Fit one model per target with donor errors, omitting `excluded_season` (a `Timing.season`)."""
        levels = Levels(self.reported, self.origins, self.spec.covariate_signals)
        labels = compute_shortfall(self.reported, self.settled)
        label_seasons = np.stack(
            [compute_timing(self.origins - age).season for age in range(CORRECTED_AGES)], axis=1
        )
        allowed = np.zeros(labels[:, 0].shape, bool)
        allowed[..., SCORED] = (
            (label_seasons != excluded_season) & (label_seasons[:, :1] != excluded_season)
        )[..., None]
        state: State = {}
        for target in self.targets:
            index = TARGETS.index(target)
            used = allowed & np.isfinite(labels[:, index])
            if not used.any():
                add_note(f"Only one training season has {target}, so its training inputs stay uncorrected.")
                continue
            weights = used * compute_season_weights(self.origins)[:, None, None]
            weights /= weights[used].mean()
            model = MODELS[self.spec.kind].fit(self.spec, levels, index, labels[:, index], weights)
            state |= {f"{target}.{name}": array for name, array in model.items()}
        return state

    def build_out_of_season_corrector(
        self, correction: Correction, origins: np.ndarray
    ) -> Callable[[np.ndarray], None]:
        """Return an in-place corrector that applies to each episode a model fitted without its season."""
        seasons = compute_timing(origins).season
        episodes = {season: seasons == season for season in np.unique(seasons).tolist()}
        for season in episodes:
            if season not in self._held_out_states:
                self._held_out_states[season] = self.fit(excluded_season=season)

        def correct_by_season(histories: np.ndarray) -> None:
            for season, in_season in episodes.items():
                season_histories = histories[in_season]
                correct_histories(
                    correction, self._held_out_states[season], season_histories, origins[in_season]
                )
                histories[in_season] = season_histories

        return correct_by_season


def compute_season_weights(origins: np.ndarray) -> np.ndarray:
    """Return 1 / (number of episodes in the same season) for each origin."""
    _, season, counts = np.unique(compute_timing(origins).season, return_inverse=True, return_counts=True)
    return 1 / counts[season]
