"""`tapestry decisions`"""

import json
from typing import Annotated

from typer import Option

from tapestry_assets import api
from tapestry_assets.cli.options import DomainName, Json


def run_decisions(
    revoke: Annotated[int | None, Option(metavar="ID", help="End this decision.")] = None,
    as_json: Json = False,
    domain: DomainName = "cdc",
) -> None:
    """List the masks, exclusions and adjustments, or revoke one."""
    from tapestry_assets.settings.domains import open_home, read_domain

    rows = api.list_decisions(domain=domain) if revoke is None else api.revoke_decision(revoke, domain=domain)
    if as_json:
        print(json.dumps(rows["fields"].tolist(), indent=2))
        return
    format_time = read_domain(open_home(domain)).deadlines.format_time
    for _, row in rows.iterrows():
        times = row[["made_at", "revoked_at"]].dropna()
        history = ", ".join(f"{name.removesuffix('_at')} {format_time(time)}" for name, time in times.items())
        print(f"{row['id']}: {row['description']}\n   {row['reason']} ({history})")
    if rows.empty:
        print("There is no decision.")
