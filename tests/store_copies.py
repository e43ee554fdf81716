"""Copy a store with modified releases, to test that a forecast does not depend on them."""

import shutil
from collections.abc import Callable
from dataclasses import replace

import pandas as pd

from tapestry_assets.settings.home import Home
from tapestry_assets.store.database import RELEASES, open_releases, to_frame
from tapestry_assets.store.manifest import (
    get_part_path,
    get_parts_directory,
    get_verified_path,
    read_entries,
    write_entries,
)
from tapestry_assets.store.writing import RELEASE_KEY, Transaction, create_command_id, lock_store, to_arrow
from tapestry_models.errors import TapestryError


def copy_store(home: Home, target: Home, transform: Callable[[pd.DataFrame], pd.DataFrame]) -> None:
    """Copy the store of `home` into the empty home `target`, passing its release rows through `transform`.

    `transform` receives `signal, location, week_end, released, value` and other columns that it must
    preserve. Of rows with a duplicate key, the last is kept. `home` is not modified.
    """
    entries = read_entries(home)
    with open_releases(home, entries) as database:
        rows = transform(to_frame(database.table("releases"), categories=True))
    rows = rows.drop_duplicates([*RELEASE_KEY, "kind", "edition"], keep="last")
    with lock_store(target):
        if read_entries(target):
            raise TapestryError(
                f"Cannot copy a store to {target.root}: it contains data; expected an empty home."
            )
        copied_entries = [
            replace(entry, parts=[part for part in entry.parts if part.holds != "releases"])
            for entry in entries
        ]
        get_parts_directory(target).mkdir(exist_ok=True)
        for entry in copied_entries:
            for part in entry.parts:
                shutil.copyfile(get_verified_path(home, entry, part), get_part_path(target, part))
        transaction = Transaction(target, "changed releases", create_command_id())
        transaction.add_table(to_arrow(rows, RELEASES), "releases")
        write_entries(target, [*copied_entries, transaction.entry])
