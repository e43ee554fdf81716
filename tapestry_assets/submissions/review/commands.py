"""The shell commands that the review page offers. Every value is quoted, so a name stays one argument."""

import shlex
from collections.abc import Sequence

import numpy as np

from tapestry_models.data.domain import Domain
from tapestry_models.data.views import View
from tapestry_models.hub.anomalies import Anomaly, Cause

ADJUSTMENTS: dict[Cause, tuple[str, dict[str, object]]] = {
    Cause.NARROW_INTERVAL: ("Widen it", {"widen": 2}),
    **dict.fromkeys(
        (Cause.FORECAST_JUMP, Cause.WIDE_INTERVAL), ("Take the baseline's forecast", {"recipe": "baseline"})
    ),
}


def format_command(domain: Domain, *arguments: object, **options: object) -> str:
    """An option is joined to its value by `=`, because the value may start with a hyphen."""
    options |= {} if domain.is_cdc else {"domain": domain.name}
    formatted = (f"--{name}={shlex.quote(str(value))}" for name, value in options.items())
    return " ".join([shlex.join(["tapestry", *map(str, arguments)]), *formatted])


def list_commands(view: View, anomalies: Sequence[Anomaly]) -> dict[str, str]:
    """Return the commands that act on the one series of `anomalies`, by their descriptions."""
    domain, (signal, index, *_), commands = view.domain, anomalies[0], {}
    assert index is not None
    location = domain.location_keys[index]
    series = {"target": signal, "location": location, "date": view.reference_date}
    for anomaly in anomalies:
        if np.isfinite(view.panel[signal][anomaly.weeks, index]).any():
            first, last = map(domain.get_week_end, (anomaly.weeks[0], anomaly.weeks[-1]))
            span = {"week": first} | ({"until": last} if last > first else {})
            commands["Mask the report"] = format_command(
                domain, "mask", signal=signal, location=location, **span, reason=anomaly.cause
            )
        if anomaly.cause in ADJUSTMENTS:
            description, options = ADJUSTMENTS[anomaly.cause]
            commands[description] = format_command(
                domain, "adjust", **series, **options, reason=anomaly.cause
            )
    exclusion = format_command(domain, "exclude", **series, reason=anomalies[0].cause)
    return commands | {"Leave it out of this round": exclusion}
