"""Everything that a round's review page shows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from tapestry_assets.submissions.scorecard import Scorecard
from tapestry_assets.submissions.sent import SentFile
from tapestry_models.data.views import View
from tapestry_models.hub.anomalies import Anomaly
from tapestry_models.hub.decisions import Decision
from tapestry_models.hub.round_forecast import RoundForecast


class PreviousRound(NamedTuple):
    quantiles: np.ndarray  # [target, horizon, location, level]; NaN where the files have none.
    source: str  # Names the editions, their recipes and seeds, and whether they were marked as sent.


@dataclass(frozen=True)
class RoundContent:
    title: str
    view: View  # Its panel lacks the masked reports, and its archive has them.
    forecast: RoundForecast
    tables: Mapping[str, pd.DataFrame]  # By hub: the `hub_columns.ROW_COLUMNS` of the rows in its file.
    signals: Sequence[str]  # Those that are submitted.
    anomalies: Sequence[Anomaly]
    notes: Sequence[str]
    decisions: Sequence[Decision]  # Those in force for this round.
    edition: int
    sent: Sequence[SentFile]  # Of this round.
    previous: PreviousRound | None
    scorecard: Scorecard | None
