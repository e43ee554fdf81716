from tapestry_assets import api
from tapestry_assets.cli.options import DomainName


def run_log(domain: DomainName = "cdc") -> None:
    """List every ingest, oldest first, with its ID, time, rows, status and source."""
    from pandas import isna

    from tapestry_assets.store.ledger import format_ids

    ingests, template = api.list_ingests(domain=domain), "{:>4}  {:<19}  {:>10}  {:>10}  {:<6}  {}"
    print(template.format("id", "time (UTC)", "rows", "forecasts", "status", "source"))
    for row in ingests.itertuples():
        counts = ("-" if isna(count) else f"{count:,}" for count in (row.rows, row.forecasts))
        source = row.source + (f" (corrects {format_ids(row.corrects)})" if row.corrects else "")
        print(template.format(row.id, f"{row.time:%Y-%m-%d %H:%M:%S}", *counts, row.status, source))
