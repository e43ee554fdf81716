"""What a command or a DataFrame model receives: a table of values, and a request."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from tapestry_models.data.domain import Domain
from tapestry_models.data.location_keys import expand_location_keys
from tapestry_models.data.masking import MaskReason
from tapestry_models.data.panel import Panel
from tapestry_models.data.views import View


@dataclass(frozen=True)
class ModelScope:
    """The parts of a model's inputs that are the same in every round."""

    domain: Domain
    seed: int
    targets: tuple[str, ...]
    covariates: tuple[str, ...] | None  # None is all of the domain's.

    def build_request(self, round_: int, panel: Panel) -> dict[str, Any]:
        domain, reference = self.domain, self.domain.get_reference_date(round_)
        is_requested = domain.is_forecast[np.isin(domain.target_names, self.targets)].any(axis=0)
        locations = [
            domain.locations[index] for index in np.flatnonzero(is_requested & panel.find_known_locations())
        ]
        groups = {
            column: list(dict.fromkeys(location.groups[index] for location in locations))
            for index, column in enumerate(domain.group_columns)
        }
        return {
            "reference_date": str(reference),
            "seed": self.seed,
            "targets": list(self.targets),
            "locations": list(dict.fromkeys(location.code for location in locations)),
            "horizons": list(domain.horizons),
            "levels": list(domain.levels),
            "target_end_dates": [
                str(domain.get_target_end_date(reference, step)) for step in domain.horizons
            ],
        } | ({"groups": groups} if groups else {})

    def build_data(self, panel: Panel) -> pd.DataFrame:
        """Return `signal, location`, the group columns and `week_end, value`, sorted and with no NaN."""
        domain = self.domain
        covariates = domain.signals if self.covariates is None else self.covariates
        signals = [name for name in domain.signals if name in (*domain.target_names, *covariates)]
        values = np.stack([panel[name].T for name in signals])
        signal, location, week = np.nonzero(np.isfinite(values) & panel.find_known_locations()[:, None])
        frame = pd.DataFrame(
            {
                "signal": np.array(signals, object)[signal],
                "location": np.array(domain.location_keys, object)[location],
                "week_end": np.datetime64(domain.get_week_end(0), "ns") + week * np.timedelta64(7, "D"),
                "value": values[signal, location, week],
            }
        )
        return expand_location_keys(frame, domain)


def get_reported_panel(view: View) -> Panel:
    """Return the panel of `view` with the reports that were masked as invalid, as `as-of` shows them."""
    reported = view.archive.panel(view.round)
    return view.panel.replace(
        {
            signal: np.where(reasons == MaskReason.VALID, view.panel[signal], reported[signal])
            for signal, reasons in (view.masks or {}).items()
        }
    )
