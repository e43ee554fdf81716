"""The options of `ingest` that override a refusal, and the record of which ones had an effect."""

from dataclasses import dataclass, field
from zoneinfo import ZoneInfo


@dataclass(frozen=True)
class IngestOverrides:
    allow_future: bool = False
    allow_scale_change: bool = False
    trust_commit_times: bool = False
    ignored_columns: tuple[str, ...] = ()
    timezone: ZoneInfo | None = None
    hub: str | None = None
    applied_options: set[str] = field(default_factory=set, compare=False)

    def list_options(self) -> list[str]:
        """Return the given options in their command-line spelling."""
        values = {
            "--allow-future": self.allow_future,
            "--allow-scale-change": self.allow_scale_change,
            "--trust-commit-times": self.trust_commit_times,
            "--timezone": self.timezone,
            "--hub": self.hub,
        }
        return [option for option, value in values.items() if value] + [
            f"--ignore-column {column!r}" for column in self.ignored_columns
        ]

    def apply_option(self, option: str) -> bool:
        """Return whether `option` was given, and record that it had an effect."""
        self.applied_options.add(option)
        return option in self.list_options()

    def list_unused_options(self) -> list[str]:
        return [option for option in self.list_options() if option not in self.applied_options]
