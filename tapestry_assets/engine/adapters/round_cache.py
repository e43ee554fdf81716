"""The output files of a command's finished rounds, by a hash of its code and its input files."""

import gzip
import time
import zlib
from contextlib import suppress

from tapestry_assets.files import write_atomically
from tapestry_assets.settings.home import Home

RETENTION_SECONDS = 30 * 24 * 3600  # Since the last use.


class RoundCache:
    def __init__(self, home: Home) -> None:
        self._directory = home.assets / "command_rounds"

    def read(self, key: str) -> bytes | None:
        """Return the stored output, or None if it is missing or corrupt."""
        path = self._directory / f"{key}.csv.gz"
        try:
            content = gzip.decompress(path.read_bytes())
        except FileNotFoundError, gzip.BadGzipFile, EOFError, zlib.error:
            return None
        path.touch()
        return content

    def write(self, key: str, content: bytes) -> None:
        write_atomically(self._directory / f"{key}.csv.gz", gzip.compress(content, 1))
        for path in self._directory.glob("*.csv.gz"):
            with suppress(FileNotFoundError):  # Another process may be deleting it too.
                if path.stat().st_mtime < time.time() - RETENTION_SECONDS:
                    path.unlink()
