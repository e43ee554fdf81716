"""Folds: which seasons and releases a fit may learn from."""

from dataclasses import dataclass
from datetime import UTC, date, datetime

from tapestry_models.data.cdc import CDC
from tapestry_models.data.deadlines import Deadlines
from tapestry_models.data.domain import Domain
from tapestry_models.errors import resolve_name
from tapestry_models.weeks import get_season, get_season_weeks, list_seasons_between, week_date

HISTORY_PREFIX = "before-"  # The seasons before the first fold are stored as one, such as `before-2022-23`.
RETROSPECTIVE = "2024-25-retro"
FIRST_SEASON = CDC.first_season
HISTORY = HISTORY_PREFIX + FIRST_SEASON


@dataclass(frozen=True)
class Fold:
    """One evaluated season, and the seasons that may train for it."""

    name: str
    season: str
    training_seasons: tuple[str, ...]
    domain: Domain = CDC

    @property
    def is_retrospective(self) -> bool:
        return self.name == RETROSPECTIVE

    @property
    def cutoff_round(self) -> int:
        """The season's first round, or the domain's first round with data if that is later."""
        return max(get_season_weeks(self.season).start, self.domain.first_data_round or 0)

    @property
    def lacks_release_history(self) -> bool:
        """Whether the season's values were first stored after its rounds, so that none can be replayed."""
        rounds = get_season_weeks(self.season)
        is_late = self.cutoff_round > (rounds[-1] if self.domain.has_release_history else rounds[0])
        return is_late and not self.domain.is_cdc

    def get_first_forecast_round(self, is_finalized: bool) -> int:
        """Return `cutoff_round`, or the season's first round where final values replace a missing history."""
        return (
            get_season_weeks(self.season).start
            if is_finalized and self.lacks_release_history
            else self.cutoff_round
        )

    @property
    def first_round(self) -> date:
        return self.domain.get_reference_date(self.cutoff_round)

    def list_rounds(self, round_count: int) -> range:
        """Return those of the season's first `round_count` rounds that a backtest forecasts."""
        return range(self.get_first_forecast_round(True), get_season_weeks(self.season)[:round_count].stop)

    def get_cutoff(self, deadlines: Deadlines) -> datetime:
        """Return the latest release time that this fold may train on under `realtime`."""
        return deadlines.get_deadline(self.first_round)


def list_seasons(domain: Domain = CDC) -> tuple[str, ...]:
    """Return every season from the first fold to that of the coming round."""
    coming_round = domain.deadlines.get_coming_round(datetime.now(UTC))
    return list_seasons_between(domain.first_season, domain.get_round_season(coming_round))


def get_history_season(domain: Domain = CDC) -> str:
    return HISTORY_PREFIX + domain.first_season


def get_stored_weeks(season: str) -> range:
    """Return the week indices of a season, or of the history before one."""
    weeks = get_season_weeks(season.removeprefix(HISTORY_PREFIX))
    return range(weeks.start) if season.startswith(HISTORY_PREFIX) else weeks


def get_stored_season(day: date, domain: Domain = CDC) -> str:
    """Return the stored season of the week that contains `day`."""
    season = get_season(week_date(max(domain.get_week_index(day), 0)))
    return season if season >= domain.first_season else get_history_season(domain)


def list_folds(domain: Domain = CDC) -> dict[str, Fold]:
    """Return the forward folds in order. `cdc` also has the study's retrospective one."""
    names, history = list_seasons(domain), get_history_season(domain)
    folds = {name: Fold(name, name, (history, *names[:count]), domain) for count, name in enumerate(names)}
    if domain.is_cdc:
        folds[RETROSPECTIVE] = Fold(
            RETROSPECTIVE, "2024-25", (history, "2022-23", "2023-24", "2025-26"), domain
        )
    return folds


def get_fold(name: str, domain: Domain = CDC) -> Fold:
    folds = list_folds(domain)
    return folds[resolve_name("season", name.replace("–", "-"), folds)]
