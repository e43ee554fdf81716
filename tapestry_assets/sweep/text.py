"""A sweep's findings as text."""

from collections.abc import Mapping, Sequence
from typing import Any

from tapestry_models.scoring.comparison import Configuration

Row = Mapping[str, Any]
MAX_ROWS = 50  # Of each list. The JSON has them all.
CHANGE_HEADER = ["change", "95% interval", "seeds better"]
LEGEND = (
    "Composite is relative WIS: lower is better, and 1 is the reference. Change is the mean over seeds\n"
    "of the ratio to the control; its interval resamples seeds and blocks of rounds."
)


def _format_size(counts: Row) -> str:
    return "Configurations: {configurations:,}. Fits: {fits:,}. Device: {device}.".format_map(counts)


def format_estimate(estimate: Row) -> str:
    hours, minutes = divmod(-(-estimate["estimated_seconds"] // 60), 60)
    return (
        f"{_format_size(estimate)}\n"
        f"To train: forecasters {estimate['forecasters_trained']:,}, "
        f"nowcasters {estimate['nowcasters_trained']:,}.\n"
        f"About {hours} h {minutes} min from scratch with {estimate['workers']} CPU workers."
    )


def format_findings(findings: Row) -> str:
    parts = [
        "\n".join([_format_size(findings), *findings["notes"], LEGEND]),
        *map(_format_comparison, findings["comparisons"]),
    ]
    if failures := findings["failures"]:
        lines = [
            f"  {_format_configuration(row)}, {row['season']}, seed {row['seed']}: {row['error']}"
            for row in failures
        ]
        parts.append("\n".join([f"Failed fits: {len(failures):,}", *_truncate_lines(lines)]))
    return "\n\n".join(parts)


def _format_comparison(comparison: Row) -> str:
    ranking, effects, seed_count = comparison["ranking"], comparison["main_effects"], len(comparison["seeds"])
    notes = list(dict.fromkeys(note for row in ranking for note in row["notes"]))
    title = f"{comparison['block']}: {comparison['season']}, seeds {', '.join(map(str, comparison['seeds']))}"
    lines = [title, *comparison["notes"]]
    if ranking:
        header = ["rank", *Configuration._fields, "composite", "seed sd", *CHANGE_HEADER, "notes"]
        lines += _format_table(header, [_format_ranking_cells(row, seed_count, notes) for row in ranking])
        lines += [f"  [{number}] {note}" for number, note in enumerate(notes, 1)]
    if any(row["pairs"] > 1 for row in effects):  # With one pair each, they repeat the ranking.
        rows = [
            [
                row["axis"],
                row["level"],
                row["reference"],
                str(row["pairs"]),
                *_format_change_cells(row, seed_count),
            ]
            for row in effects
        ]
        lines += [
            "",
            *_format_table(["main effect", "level", "against", "pairs", *CHANGE_HEADER], rows, len(rows)),
        ]
    if incomplete := comparison["incomplete"]:
        listed = [
            f"  {_format_configuration(row)}: {len(row['seeds'])} of {seed_count} seeds" for row in incomplete
        ]
        lines += [f"Not ranked, for lack of seeds: {len(incomplete):,}", *_truncate_lines(listed)]
    return "\n".join(lines)


def _format_ranking_cells(row: Row, seed_count: int, notes: list[str]) -> list[str]:
    is_control = all(row[axis] == level for axis, level in row["control"].items())
    return [
        str(row["rank"]),
        *(row[axis] for axis in Configuration._fields),
        f"{row['composite']:.4f}",
        "" if row["seed_sd"] is None else f"{row['seed_sd']:.4f}",
        *(["control", "", ""] if is_control else _format_change_cells(row, seed_count)),
        "".join(f"[{notes.index(note) + 1}]" for note in row["notes"]),
    ]


def _format_change_cells(row: Row, seed_count: int) -> list[str]:
    if row["change"] is None:
        return ["", "", ""]
    return [
        f"{row['change']:+.1%}",
        f"{row['low']:+.1%} to {row['high']:+.1%}",
        f"{row['seeds_better']}/{seed_count}",
    ]


def _format_configuration(row: Row) -> str:
    return " ".join(row[axis] for axis in Configuration._fields)


def _format_table(header: list[str], rows: Sequence[list[str]], limit: int = MAX_ROWS) -> list[str]:
    widths = [max(map(len, column)) for column in zip(header, *rows[:limit], strict=True)]
    lines = ["  " + "  ".join(map(str.ljust, row, widths, strict=False)).rstrip() for row in [header, *rows]]
    return [lines[0], *_truncate_lines(lines[1:], limit)]


def _truncate_lines(lines: list[str], limit: int = MAX_ROWS) -> list[str]:
    return (
        lines if len(lines) <= limit else [*lines[:limit], f"  and {len(lines) - limit:,} more; see --json"]
    )
