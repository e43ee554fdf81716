"""A domain's `decisions.yaml`, and the functions with which the commands and the API edit it."""

import re
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta
from typing import Annotated, Any

from filelock import FileLock
from pydantic import BeforeValidator

from tapestry_assets.files import write_atomically
from tapestry_assets.settings.domains import format_command
from tapestry_assets.settings.home import Home
from tapestry_assets.settings.recipes import get_recipe
from tapestry_assets.settings.yaml_files import StringResolver, format_yaml, parse_yaml, validate_settings
from tapestry_assets.sources.names import NameIndex, resolve_location_code
from tapestry_assets.store import queries
from tapestry_assets.store.domains import load_domain
from tapestry_models.data.domain import Domain
from tapestry_models.data.hubs import Hub
from tapestry_models.errors import TapestryError, build_unknown_name_error, resolve_name
from tapestry_models.hub.decisions import Adjustment, Decision, Exclusion, Mask, select_decisions
from tapestry_models.notes import add_note
from tapestry_models.recipes.config import FrozenConfig

HEADER = "# Written by `tapestry mask`, `exclude`, `adjust` and `decisions`, which keep no comments.\n"
MAX_MASKED_WEEKS = 530
MAX_MASKED_VALUES = 1000  # Per mask. Every round and every edit parses them, at 0.4 ms each.


class _DecisionLog(FrozenConfig):
    decisions: Annotated[tuple[Decision, ...], BeforeValidator(lambda items: items or ())] = ()


def read_decisions(home: Home) -> tuple[Decision, ...]:
    """Return every decision in the order in which it was made, including revoked ones."""
    return _parse_decisions(home, home.decisions.read_bytes()) if home.decisions.exists() else ()


def select_round_decisions(home: Home, domain: Domain, reference: date) -> tuple[Decision, ...]:
    """Return the decisions in force for round `reference`. Raise if an edit has made one ineffective."""
    decisions, deadline = read_decisions(home), domain.deadlines.get_deadline(reference)
    for decision in (item for item in decisions if not item.revoked_at):
        if isinstance(decision, Mask):
            weeks = decision.get_weeks(domain)
            if decision.made_at > deadline and weeks.start < domain.get_round_index(reference):
                add_note(f"Mask {decision.id} does not apply: it was made after this round's deadline.")
        elif decision.last_round <= reference - timedelta(weeks=1):
            continue
        try:
            _check_names(home, domain, decision)
        except TapestryError as error:
            command = format_command(home, f"decisions --revoke {decision.id}")
            raise TapestryError(
                f"{home.decisions}, decision {decision.id}: {error} Correct it, or run {command}."
            ) from None
    return select_decisions(decisions, domain, reference)


def mask_reports(
    home: Home,
    signal: str,
    week: date,
    reason: str,
    locations: Sequence[str] = (),
    until: date | None = None,
    any_value: bool = False,
) -> Decision:
    """Treat the reports from `week` to `until` as missing, in every round that is not yet due.

    A report that a later release changes is used again, unless `any_value` is set. A week of the span that
    has no report yet is masked whatever it reports.
    """
    domain, now = load_domain(home), datetime.now(UTC)
    signal, keys = _resolve_signal(domain, signal, domain.signals), _resolve_locations(domain, locations)
    first, last = (domain.get_week_index(day) for day in (week, until or week))
    if not 0 <= first <= last < first + MAX_MASKED_WEEKS or first > domain.get_week_index(now.date()):
        raise TapestryError(
            f"Invalid weeks {week} to {until or week}: the first must have begun, and the last must be "
            f"between 0 and {MAX_MASKED_WEEKS - 1} weeks later."
        )
    first_week, last_week = domain.get_week_end(first), domain.get_week_end(last)
    reports = queries.query_as_of(home, now, signal)
    reports = reports[reports["week_end"].between(str(first_week), str(last_week))]
    reports = reports[reports["location"].isin(keys or domain.location_keys)]
    if reports.empty and not any_value:
        raise TapestryError(
            f"{signal} has no report there for {first_week} to {last_week}. "
            "To mask whatever will be reported, pass --any-value."
        )
    if len(reports) > MAX_MASKED_VALUES and not any_value:
        raise TapestryError(
            f"This would mask {len(reports):,} reports, and a mask stores at most {MAX_MASKED_VALUES:,} "
            "values. Pass --any-value, or select fewer weeks or locations."
        )
    values = [
        {"location": row.location, "week": row.week_end.date(), "value": row.value}
        for row in (() if any_value else reports.itertuples())
    ]
    add_note(f"The mask applies from round {domain.deadlines.get_coming_round(now)} on, and to no backtest.")
    fields = {"first_week": first_week, "last_week": last_week, "values": values}
    return _append_decision(home, kind="mask", reason=reason, signals=[signal], locations=keys, **fields)


def exclude_forecasts(
    home: Home,
    reason: str,
    hub: str | None = None,
    targets: Sequence[str] = (),
    locations: Sequence[str] = (),
    reference: date | None = None,
    until: date | None = None,
) -> Decision:
    """Leave what matches all of `hub`, `targets` and `locations` out of the rounds `reference` to `until`."""
    if not (hub or targets or locations):
        raise TapestryError("Name what to exclude: a --hub, a --target, a --location, or several of them.")
    domain = load_domain(home)
    hubs = {candidate.name: candidate for candidate in domain.hubs}
    selected = [hubs[resolve_name("hub", hub, hubs)]] if hub else domain.hubs
    weekly = [signal for candidate in selected for signal in candidate.targets]
    extra = _list_extra_targets(selected)
    signals = [_resolve_signal(domain, target, [*weekly, *extra]) for target in targets]
    return _append_decision(
        home,
        kind="exclude",
        reason=reason,
        signals=signals or (weekly if hub else ()),
        locations=_resolve_locations(domain, locations),
        **_resolve_rounds(domain, reference, until),
    )


def adjust_forecasts(
    home: Home,
    targets: Sequence[str],
    reason: str,
    locations: Sequence[str] = (),
    scale: float | None = None,
    widen: float | None = None,
    recipe: str | None = None,
    reference: date | None = None,
    until: date | None = None,
) -> Decision:
    """Take the trajectories of `recipe`, multiply them by `scale`, and their spread by `widen`."""
    domain = load_domain(home)
    return _append_decision(
        home,
        kind="adjust",
        reason=reason,
        signals=[_resolve_signal(domain, target, domain.target_names) for target in targets],
        locations=_resolve_locations(domain, locations),
        recipe=None if recipe is None else get_recipe(home, recipe)[0],
        scale=scale,
        widen=widen,
        **_resolve_rounds(domain, reference, until),
    )


def revoke_decision(home: Home, decision_id: int) -> Decision:
    """End a decision. It stays in the file, and in the rounds that were due while it was in force."""
    with _lock_decisions(home):
        decisions = {decision.id: decision for decision in read_decisions(home)}
        if decision_id not in decisions or decisions[decision_id].revoked_at:
            raise TapestryError(
                f"No decision {decision_id} is in force. {format_command(home, 'decisions')} lists them."
            )
        decisions[decision_id] = decisions[decision_id].model_copy(update={"revoked_at": datetime.now(UTC)})
        _write_decisions(home, tuple(decisions.values()))
    return decisions[decision_id]


def _check_names(home: Home, domain: Domain, decision: Decision) -> None:
    """Raise unless `decision` names signals, locations, a round and a recipe as the commands write them."""
    signals = list(domain.signals if isinstance(decision, Mask) else domain.target_names)
    if isinstance(decision, Exclusion):
        signals += _list_extra_targets(domain.hubs)
    if unknown := [signal for signal in decision.signals if signal not in signals]:
        raise build_unknown_name_error("signal", unknown[0], signals)
    if unknown := [key for key in decision.locations if key not in domain.location_indices]:
        keys = ", ".join(map(repr, _resolve_locations(domain, unknown[:1])))
        raise TapestryError(f"Location {unknown[0]!r} must be written as {keys}.")
    if not isinstance(decision, Mask):
        domain.deadlines.check_reference_date(decision.first_round)
    if isinstance(decision, Adjustment) and decision.recipe:
        get_recipe(home, decision.recipe)


def _list_extra_targets(hubs: Sequence[Hub]) -> list[str]:
    return [name for hub in hubs for name in hub.all_target_names if name not in hub.targets.values()]


def _resolve_signal(domain: Domain, text: str, valid: Sequence[str]) -> str:
    """Accept a signal's own name, or its hub's name for it."""
    aliases = {signal: target for hub in domain.hubs for signal, target in hub.targets.items()}
    return NameIndex(valid, aliases).resolve_name("target or signal", text)


def _resolve_locations(domain: Domain, texts: Sequence[str]) -> list[str]:
    """Return the keys that `texts` denote. A place's code or name denotes all of its groups."""
    index, keys = NameIndex(domain.location_keys, {item.key: item.label for item in domain.locations}), []
    for text in texts:
        if key := index.find_name(text):
            keys.append(key)
        else:
            code = resolve_location_code(domain, text)
            keys += [location.key for location in domain.locations if location.code == code]
    return list(dict.fromkeys(keys))


def _resolve_rounds(domain: Domain, reference: date | None, until: date | None) -> dict[str, date]:
    coming_round = domain.deadlines.get_coming_round(datetime.now(UTC))
    first, last = reference or coming_round, until or reference or coming_round
    domain.deadlines.check_reference_date(first)
    if first < coming_round:
        add_note(f"Round {first} was due before this decision. Editions that are stored stay as they are.")
    return {"first_round": first, "last_round": last}


def _append_decision(home: Home, **fields: Any) -> Decision:
    with _lock_decisions(home):
        decisions = read_decisions(home)
        fields |= {
            "id": max((decision.id for decision in decisions), default=0) + 1,
            "made_at": datetime.now(UTC),
        }
        try:
            (decision,) = validate_settings(
                _DecisionLog, {"decisions": [fields]}, "Invalid decision"
            ).decisions
        except TapestryError as error:
            raise TapestryError(re.sub(r"decisions\.0\.\w+(\.|: )", "", str(error))) from None
        _write_decisions(home, (*decisions, decision))
    return decision


def _lock_decisions(home: Home) -> FileLock:
    return FileLock(home.domain_directory / ".decisions.lock")


def _write_decisions(home: Home, decisions: tuple[Decision, ...]) -> None:
    content = (
        HEADER + format_yaml(_DecisionLog(decisions=decisions).model_dump(mode="json", exclude_none=True))
    ).encode()
    _parse_decisions(home, content)  # It must be within the limits of the reader.
    write_atomically(home.decisions, content)


def _parse_decisions(home: Home, content: bytes) -> tuple[Decision, ...]:
    path = str(home.decisions)
    decisions = validate_settings(_DecisionLog, parse_yaml(content, path, StringResolver), path).decisions
    if len({decision.id for decision in decisions}) < len(decisions):
        raise TapestryError(f"{path}: two decisions have the same `id`.")
    return decisions
