"""FluSight's rules that differ by season: rate-change thresholds, populations and peak weeks."""

from dataclasses import dataclass, replace

from tapestry_models.hub.past_populations import POPULATIONS_2023_24, POPULATIONS_2024_25
from tapestry_models.places import POPULATIONS
from tapestry_models.weeks import get_season_weeks


@dataclass(frozen=True)
class SeasonRules:
    stable_below: tuple[float, ...]  # Change in admissions per 100,000, by horizon from 0.
    large_from: tuple[float, ...]
    populations: tuple[float, ...]  # In the order of `LOCATIONS`.
    peak_offsets: tuple[int, ...]  # Indices into the season's weeks.
    accepts_ed_samples: bool = False
    has_value_bounds: bool = False

    def get_peak_weeks(self, season: str) -> list[int]:
        return [get_season_weeks(season)[offset] for offset in self.peak_offsets]


# 2023-24 had no peak targets, so it has the peak weeks of 2025-26.
_2023_24 = SeasonRules((1, 1, 2, 2.5), (2, 3, 4, 5), POPULATIONS_2023_24, tuple(range(16, 43)))
_2024_25 = SeasonRules((0.3, 0.5, 0.7, 1), (1.7, 3, 4, 5), POPULATIONS_2024_25, tuple(range(16, 44)))
_2025_26 = replace(_2024_25, populations=POPULATIONS, peak_offsets=tuple(range(16, 43)))
_2026_27 = replace(_2025_26, peak_offsets=tuple(range(9, 43)), accepts_ed_samples=True, has_value_bounds=True)
BUILT_IN_RULES = {"2023-24": _2023_24, "2024-25": _2024_25, "2025-26": _2025_26, "2026-27": _2026_27}


def get_season_rules(season: str) -> SeasonRules:
    """Return the built-in rules of `season`, or of the nearest season that has some."""
    return BUILT_IN_RULES[min(max(season, min(BUILT_IN_RULES)), max(BUILT_IN_RULES))]
