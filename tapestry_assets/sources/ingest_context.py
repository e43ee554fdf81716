"""What the ingest of one source receives from its command."""

from dataclasses import dataclass
from datetime import datetime

from tapestry_assets.settings.home import Home
from tapestry_assets.sources.overrides import IngestOverrides
from tapestry_assets.sources.release_times import parse_released_option
from tapestry_assets.sources.summary import IngestSummary
from tapestry_assets.sources.user_files import ReleaseOption


@dataclass(frozen=True)
class IngestContext:
    command_id: str
    summary: IngestSummary
    overrides: IngestOverrides
    released: datetime | str | None = None  # A string is parsed in the time zone of the source's domain.
    is_only_source: bool = True

    def get_release_option(self, home: Home) -> ReleaseOption:
        if isinstance(self.released, str):
            return ReleaseOption(
                parse_released_option(self.released, home, self.overrides), self.is_only_source
            )
        return ReleaseOption(self.released, self.is_only_source)

    def report_unused_release_time(self, cause: str) -> None:
        """`ReleaseOption.report_unused`, for a source whose domain may not exist yet."""
        if self.released is not None:
            ReleaseOption(datetime.min, self.is_only_source).report_unused(cause, self.summary)
