import csv
import sys
from typing import Annotated

from typer import Argument

from tapestry_assets.cli.options import QueryDomain
from tapestry_assets.cli.submitting import print_notes


def run_sql(
    query: Annotated[str, Argument(help="One DuckDB SELECT. Try: SHOW TABLES")], domain: QueryDomain = None
) -> None:
    """Query the store, and print CSV. The query can change nothing and read nothing else."""
    from tapestry_assets.api.queries import open_query_home
    from tapestry_assets.csv_cells import escape_cell
    from tapestry_assets.store.queries import list_store_notes
    from tapestry_assets.store.user_sql import run_query

    home = open_query_home(domain)  # It streams the rows, which a DataFrame would hold in memory.
    csv.writer(sys.stdout, lineterminator="\n").writerows(
        map(escape_cell, row) for row in run_query(home, query)
    )
    print_notes(list_store_notes(home))
