"""A season's scorecard: what was sent, against the reference model, the hubs' baselines and the entrants."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from tapestry_assets.settings.domains import format_command
from tapestry_assets.settings.home import Home
from tapestry_assets.store import queries
from tapestry_assets.submissions.editions import SUBMITTED
from tapestry_assets.submissions.sent import SentFile, list_sent_rounds, read_sent_quantiles
from tapestry_models.data.domain import Domain
from tapestry_models.data.hubs import FLUSIGHT
from tapestry_models.hub.decisions import Decision, is_measured
from tapestry_models.notes import add_note, collect_notes
from tapestry_models.scoring.ranking import rank_models
from tapestry_models.scoring.summary import COMPOSITE, summarize_scores
from tapestry_models.scoring.tasks import KEYS, has_valid_quantiles, score_tasks

# By model and decision. An ID alone is ambiguous, because `decisions.yaml` can be edited between rounds.
type DecisionRounds = dict[tuple[str, Decision], list[pd.Timestamp]]
PROVISIONAL_WEEKS = 4  # The outcomes of a signal's newest weeks may still be revised.
MEASURES = {
    "pairwise_log_wis": "pairwise relative log WIS",
    "pairwise_wis": "pairwise relative WIS",
    "relative_wis": "relative WIS",
}
_COUNTS, _COVERAGE = ["tasks", "provisional_tasks"], ["coverage_50", "coverage_90"]
TABLE_COLUMNS = {
    "files": ["round", "hub", "model", "edition", "recipe", "seed", "is_late"],
    "summary": [
        *("model", "signal", *_COUNTS, "relative_wis", "baseline_relative_wis", *_COVERAGE),
        *("measure", "rank", "ranked_models"),
    ],
    "rounds": ["model", "signal", "round", *_COUNTS, "relative_wis", *_COVERAGE],
    "ranking": ["signal", "model", "is_ours", "rank", "score", "relative_wis", "task_share"],
    "decisions": [
        *("model", "decision", "description", "reason", "signal", *_COUNTS),
        *("wis_gain", "relative_wis_gain", "relative_wis_without"),
    ],
}


@dataclass(frozen=True)
class Scorecard:
    """Each table has its `TABLE_COLUMNS`. Rounds are ISO dates.

    `relative_wis` is against the season's reference model, and `baseline_relative_wis` is the same
    model's against the hub's baseline. A positive gain is a score that the decision lowered.
    """

    season: str
    notes: list[str]
    files: pd.DataFrame
    summary: pd.DataFrame
    rounds: pd.DataFrame
    ranking: pd.DataFrame
    decisions: pd.DataFrame

    def to_dict(self) -> dict[str, Any]:
        tables = {
            name: getattr(self, name).to_json(orient="records", double_precision=15) for name in TABLE_COLUMNS
        }
        return {"season": self.season, "notes": self.notes} | {
            name: json.loads(text) for name, text in tables.items()
        }

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> Scorecard:
        """Accept each table as a frame or as records. One that is absent is empty."""
        tables = {
            name: pd.DataFrame(content.get(name), columns=columns).map(
                lambda cell: np.nan if cell is None else cell
            )
            for name, columns in TABLE_COLUMNS.items()
        }
        return cls(content["season"], list(content.get("notes", ())), **tables)


def build_scorecard(home: Home, domain: Domain, season: str, tasks: pd.DataFrame | None) -> Scorecard:
    """Score the files marked as sent on `tasks`, the season's scored tasks, if it has any yet."""
    sent = list_sent_rounds(home, domain, season)
    if not sent:
        command = format_command(home, "sent ROUND")
        add_note(f"No round of {season} is marked as sent. Mark one with {command}.")
        return Scorecard.from_dict({"season": season})
    files, decisions = _describe_files(home, domain, [file for files in sent.values() for file in files])
    forecasts = pd.concat(read_sent_quantiles(home, marks) for marks in sent.values())
    scores = pd.DataFrame(columns=["reference_date", "decision"])
    if tasks is not None:
        scores = _score_groups(forecasts, tasks, ["model", "decision"], domain)
        scores["is_provisional"] = _find_provisional_tasks(home, scores, domain)
    ours = scores[scores["decision"] == SUBMITTED]
    if waiting := [str(day) for day in sent if not (ours["reference_date"] == pd.Timestamp(day)).any()]:
        add_note(f"Not scored yet, for lack of truth or of the hub's ensemble: round {', '.join(waiting)}.")
    if tasks is None or ours.empty:
        return Scorecard.from_dict({"season": season, "files": files})
    sent_tasks = tasks.merge(ours[["signal", "reference_date"]].drop_duplicates())
    entrants = _score_entrants(home, domain, season, sent_tasks, set(ours["model"]))
    ranking = _rank_entrants(ours, entrants, sent_tasks, domain)
    summary = _summarize(ours, ["model"], domain).merge(
        _compare_with_baselines(ours, entrants, domain), how="left"
    )
    rounds = _summarize(ours, ["model", "reference_date"], domain)
    tables = {
        "files": files,
        "summary": summary.merge(
            ranking[["model", "signal", "measure", "rank", "ranked_models"]], how="left"
        ),
        "rounds": rounds.assign(round=rounds["reference_date"].dt.strftime("%Y-%m-%d")),
        "ranking": ranking,
        "decisions": list(_assess_decisions(scores, decisions, domain)),
    }
    return Scorecard.from_dict({"season": season, **tables})


def _describe_files(
    home: Home, domain: Domain, files: Sequence[SentFile]
) -> tuple[list[dict[str, Any]], DecisionRounds]:
    """Return the rows of `Scorecard.files`, and the rounds of the editions' decisions."""
    rows: list[dict[str, Any]] = []
    decisions: DecisionRounds = {}
    for file in files:
        edition = file.open_edition(home)
        plan, is_late = (
            edition.record and edition.record.plan,
            edition.made_at > domain.deadlines.get_deadline(file.reference),
        )
        origin = {"recipe": plan.recipe, "seed": plan.seed} if plan else {}
        rows.append(file.model_dump() | origin | {"round": str(file.reference), "is_late": is_late})
        for decision in plan.decisions if plan else ():
            if is_measured(decision, domain, domain.get_round_index(file.reference)):
                decisions.setdefault((file.model, decision), []).append(pd.Timestamp(file.reference))
    if late_rounds := dict.fromkeys(row["round"] for row in rows if row["is_late"]):
        add_note(
            f"Retrospective: the files of round {', '.join(late_rounds)} were made after their deadline."
        )
    return rows, decisions


def _score_groups(
    forecasts: pd.DataFrame, tasks: pd.DataFrame, keys: list[str], domain: Domain
) -> pd.DataFrame:
    """Return the task scores of each group of `keys`, with those columns."""
    groups = list(forecasts.groupby(keys, observed=True)) or [((None,) * len(keys), forecasts)]
    scores = [
        score_tasks(rows, tasks, False, domain).assign(**dict(zip(keys, values, strict=True)))
        for values, rows in groups
    ]
    return pd.concat([table for table in scores if len(table)] or scores[:1], ignore_index=True)


def _find_provisional_tasks(home: Home, scores: pd.DataFrame, domain: Domain) -> pd.Series:
    newest_weeks = pd.to_datetime(scores["signal"].map(queries.get_newest_weeks(home)))
    days = 7 * (scores["horizon"] + PROVISIONAL_WEEKS) + domain.horizon_offset_days
    return scores["reference_date"] + pd.to_timedelta(days, unit="D") > newest_weeks


def _summarize(scores: pd.DataFrame, by: list[str], domain: Domain) -> pd.DataFrame:
    with_composite = pd.concat([scores, scores.assign(signal=COMPOSITE)])
    counts = with_composite.groupby([*by, "signal"])["is_provisional"].sum().rename("provisional_tasks")
    return summarize_scores(scores, by, domain).join(counts, on=[*by, "signal"])


def _score_entrants(
    home: Home, domain: Domain, season: str, tasks: pd.DataFrame, our_models: set[str]
) -> pd.DataFrame:
    """Score the hubs' other models. With none, the only entrant is the reference: `baseline`."""
    forecasts = queries.query_hub_forecasts(home, season)
    forecasts = forecasts[~forecasts["model"].isin(our_models) & has_valid_quantiles(forecasts, domain)]
    if len(scores := _score_groups(forecasts, tasks, ["model"], domain)):
        return scores
    return tasks.assign(model="baseline", wis=tasks["ensemble_wis"], log_wis=tasks["ensemble_log_wis"])


def _compare_with_baselines(ours: pd.DataFrame, entrants: pd.DataFrame, domain: Domain) -> pd.DataFrame:
    names = entrants["signal"].map(domain.baseline_names)
    baselines = entrants.loc[(entrants["model"] == names) | (entrants["model"] == "baseline"), [*KEYS, "wis"]]
    paired = ours.drop(columns="ensemble_wis").merge(
        baselines.rename(columns={"wis": "ensemble_wis"}), on=KEYS
    )
    if paired.empty:
        return pd.DataFrame(columns=["model", "signal"])
    with collect_notes():
        summary = summarize_scores(paired, ["model"], domain)
    return summary[["model", "signal"]].assign(baseline_relative_wis=summary["relative_wis"])


def _rank_entrants(
    ours: pd.DataFrame, entrants: pd.DataFrame, tasks: pd.DataFrame, domain: Domain
) -> pd.DataFrame:
    """Rank our models and those that qualify, on the rounds that we sent."""
    scores = pd.concat([ours, entrants], ignore_index=True, join="inner")
    with collect_notes():
        rows = rank_models(scores, scores[:0], tasks, [], domain)
    rows["is_ours"] = rows["model"].isin(ours["model"])
    rows, parts = (
        rows[(rows["signal"] != COMPOSITE) & (rows["is_ours"] | rows["qualifies"].fillna(False))],
        [],
    )
    for signal, group in rows.groupby("signal", sort=False):
        column = "pairwise_log_wis" if domain.is_cdc and signal == FLUSIGHT.admissions else "pairwise_wis"
        column = (
            column if group[column].notna().any() else "relative_wis"
        )  # Pairwise skill needs the baseline.
        values = group[column]
        ranked = group.assign(
            measure=MEASURES[column],
            score=values,
            rank=values.rank(method="min"),
            ranked_models=values.count(),
        )
        parts.append(ranked.sort_values("rank"))
    return pd.concat(parts, ignore_index=True)


def _assess_decisions(
    scores: pd.DataFrame, decisions: DecisionRounds, domain: Domain
) -> Iterator[dict[str, Any]]:
    """Yield a row per decision and signal that it changed, or one with no tasks if it changed none."""

    def compute_relative_wis(rows: pd.DataFrame) -> float:
        with collect_notes():
            return (
                summarize_scores(rows.reset_index(), (), domain)["relative_wis"].iloc[0]
                if len(rows)
                else np.nan
            )

    for (model, decision), rounds in sorted(decisions.items(), key=lambda item: (item[0][0], item[0][1].id)):
        labels = {
            "model": model,
            "decision": decision.id,
            "description": decision.describe(domain),
            "reason": decision.reason,
        }
        own = scores[scores["model"] == model]
        changed = own[(own["decision"] == decision.id) & own["reference_date"].isin(rounds)]
        if changed.empty:
            yield labels | {"signal": ", ".join(decision.signals) or COMPOSITE, **dict.fromkeys(_COUNTS, 0)}
        for signal, group in changed.groupby("signal"):
            without, actual = (
                group.set_index(KEYS),
                own[(own["decision"] == SUBMITTED) & (own["signal"] == signal)].set_index(KEYS),
            )
            season_without = pd.concat([without, actual[~actual.index.isin(without.index)]])
            yield labels | {
                "signal": signal,
                "tasks": len(without),
                "provisional_tasks": without["is_provisional"].sum(),
                "wis_gain": (without["wis"] - actual["wis"].reindex(without.index)).sum(min_count=1),
                "relative_wis_gain": compute_relative_wis(season_without) - compute_relative_wis(actual),
                "relative_wis_without": compute_relative_wis(without),
            }
