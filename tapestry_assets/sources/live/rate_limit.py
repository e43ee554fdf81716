"""Delphi's limits on anonymous requests, applied across retries and commands."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock
from pydantic import TypeAdapter

from tapestry_assets.sources.live.state_files import read_state, write_state
from tapestry_models.errors import TapestryError

REQUESTS_PER_HOUR = 60
REQUESTS_PER_MINUTE = {"archive": 5, "snapshot": 3}
# Each window has a margin, as the server receives a request later than it is logged here.
HOUR_WINDOW_S, MINUTE_WINDOW_S = 3602, 62

_REQUEST_LOG = TypeAdapter(dict[str, list[float]])  # Each endpoint's request times, oldest first.


@dataclass(frozen=True)
class RateLimiter:
    log_path: Path
    get_time: Callable[[], float] = time.time
    sleep: Callable[[float], None] = time.sleep

    def acquire_slot(self, endpoint: str) -> None:
        """Wait until `endpoint` is under its minute's limit, and log a request. The hourly limit raises."""
        with FileLock(self.log_path.with_suffix(".lock")):
            now = self.get_time()
            log = {
                name: [sent for sent in times if 0 <= now - sent < HOUR_WINDOW_S]
                for name, times in read_state(self.log_path, _REQUEST_LOG).items()
            }
            hour_times = sorted(sent for times in log.values() for sent in times)
            if len(hour_times) >= REQUESTS_PER_HOUR:
                minutes = (hour_times[-REQUESTS_PER_HOUR] + HOUR_WINDOW_S - now) // 60 + 1
                raise TapestryError(
                    f"Delphi's anonymous limit of {REQUESTS_PER_HOUR} requests per hour is reached. "
                    f"Retry in {minutes:.0f} minutes, or set DELPHI_EPIDATA_KEY."
                )
            times, limit = log.setdefault(endpoint, []), REQUESTS_PER_MINUTE[endpoint]
            if len(times) >= limit and (delay_s := times[-limit] + MINUTE_WINDOW_S - now) > 0:
                self.sleep(delay_s)
            times.append(self.get_time())
            write_state(self.log_path, _REQUEST_LOG, log)
