"""The signals that each live source supplies, and how old their newest week may be."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import date, timedelta

from tapestry_models.signals import ADMISSIONS, ED_SHARES

# Maximum age of the newest week. Each allows one missed or postponed release, but not two.
WEDNESDAY_RELEASE_DAYS = 17  # Normally 4 to 11 days.
FRIDAY_RELEASE_DAYS = 20  # Normally 6 to 13 days.
HOSPITAL_NETWORK_DAYS = 27  # These can lag one more week.
DECEMBER_TO_APRIL = (12, 1, 2, 3, 4)  # Seasonal sources start in October or November, and end after April.


@dataclass(frozen=True)
class FreshnessRule:
    signals: tuple[str, ...]
    max_age_days: int
    active_months: Collection[int] = range(1, 13)

    def describe_staleness(self, newest_weeks: Mapping[str, date], day: date) -> str:
        """Which signals are out of date on `day`, or "". A paused source must reach its last active month."""
        while day.month not in self.active_months:
            day = day.replace(day=1) - timedelta(days=1)
        oldest_allowed = day - timedelta(days=self.max_age_days)
        causes = [
            f"{signal} ends with week {newest_weeks[signal]}" if signal in newest_weeks else f"no {signal}"
            for signal in self.signals
            if newest_weeks.get(signal, date.min) < oldest_allowed
        ]
        return f"{', '.join(causes)}; expected a week ending {oldest_allowed} or later." if causes else ""


# A hub is judged by its admissions alone, as its copy of the ED shares may be discontinued.
FRESHNESS_RULES = {
    "FluSight hub": FreshnessRule(("flu_admissions",), WEDNESDAY_RELEASE_DAYS, DECEMBER_TO_APRIL),
    "COVID-19 hub": FreshnessRule(("covid_admissions",), WEDNESDAY_RELEASE_DAYS),
    "RSV hub": FreshnessRule(("rsv_admissions",), WEDNESDAY_RELEASE_DAYS, DECEMBER_TO_APRIL),
    "NHSN preliminary": FreshnessRule(ADMISSIONS, WEDNESDAY_RELEASE_DAYS),
    "NHSN official": FreshnessRule(ADMISSIONS, FRIDAY_RELEASE_DAYS),
    "NSSP": FreshnessRule(ED_SHARES, FRIDAY_RELEASE_DAYS),
    "RESP-NET": FreshnessRule(("covidnet_rate", "rsvnet_rate"), HOSPITAL_NETWORK_DAYS),
    "Delphi nhsn archive": FreshnessRule(ADMISSIONS, FRIDAY_RELEASE_DAYS),
    "Delphi nssp archive": FreshnessRule(ED_SHARES, FRIDAY_RELEASE_DAYS),
    "Delphi ili_percent": FreshnessRule(("ili_percent",), FRIDAY_RELEASE_DAYS),
    "Delphi flu_positivity": FreshnessRule(("flu_positivity",), FRIDAY_RELEASE_DAYS),
    "Delphi flusurv_rate": FreshnessRule(("flusurv_rate",), HOSPITAL_NETWORK_DAYS, DECEMBER_TO_APRIL),
}
