"""Counts and messages from ingesting one source."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import date

from tapestry_assets.store.ledger import format_ids
from tapestry_models.data.domain import CDC_NAME


@dataclass
class IngestSummary:
    source: str
    domain: str = CDC_NAME
    added_row_count: int = 0
    existing_row_count: int = 0
    removed_row_count: int = 0  # Rows that a corrected file replaced or omitted.
    forecast_file_count: int = 0
    counts: Counter[tuple[str, str]] = field(default_factory=Counter)
    examples: dict[tuple[str, str], str] = field(default_factory=dict)
    newest_weeks: dict[str, date] = field(default_factory=dict)  # By signal.
    stale_cause: str = ""  # Set if a live source responded but its newest week is too old.
    ingest_ids: set[int] = field(default_factory=set)  # Empty if nothing was stored.
    notes: list[str] = field(default_factory=list)

    def record_dropped_rows(self, description: str, count: int, example: str = "") -> None:
        """Count valid rows that Tapestry does not use."""
        self.record_count("dropped", description, count, example)

    def record_rejected_rows(self, description: str, count: int, example: str = "") -> None:
        """Count invalid rows or files."""
        self.record_count("rejected", description, count, example)

    def record_count(self, action: str, description: str, count: int, example: str = "") -> None:
        if count:
            self.counts[action, description] += int(count)
            self.examples.setdefault((action, description), example)

    def add_counts(self, other: IngestSummary) -> None:
        """Add the forecast files and the counts that a worker recorded in `other`."""
        self.forecast_file_count += other.forecast_file_count
        for key, count in other.counts.items():
            self.record_count(*key, count, other.examples[key])

    def __str__(self) -> str:
        totals = f"added {self.added_row_count:,} rows"
        totals += f" and {self.forecast_file_count:,} forecast files" if self.forecast_file_count else ""
        totals += f"; {self.existing_row_count:,} rows were already stored" if self.existing_row_count else ""
        is_changed = self.added_row_count or self.forecast_file_count or self.removed_row_count
        lines = [f"{self.source}: {totals if is_changed else 'nothing new'}"]
        for (action, description), count in self.counts.items():
            example = self.examples[action, description]
            lines.append(f"  {action} {count:,} {description}" + (f" ({example})" if example else ""))
        lines += [f"  {note}" for note in self.notes]
        if self.ingest_ids:
            suffix = "" if self.domain == CDC_NAME else f" of domain {self.domain}"
            lines.append(f"  recorded as ingest {format_ids(self.ingest_ids)}{suffix}")
        if self.stale_cause:
            lines.append(f"  Warning: this source is stale: {self.stale_cause}")
        return "\n".join(lines)
