from typing import Annotated

from typer import Option, confirm

from tapestry_assets.cli.options import DomainName, IngestSelectors


def run_purge(
    selectors: IngestSelectors = None,
    is_confirmed: Annotated[bool, Option("--yes", help="Do not ask for confirmation.")] = False,
    domain: DomainName = "cdc",
) -> None:
    """Permanently delete undone ingests. Default: all of them, and any files that no ingest lists."""
    from tapestry_assets.settings.domains import open_home
    from tapestry_assets.store.ledger import describe_entry, execute_purge, plan_purge
    from tapestry_assets.store.writing import list_part_paths

    home = open_home(domain)
    plan = plan_purge(home, *selectors or ())
    if not plan.entries and not plan.paths:
        print("Nothing to purge: no ingest is undone.")
        return
    print("This permanently deletes:")
    for entry in plan.entries:
        print(f"  {describe_entry(home, entry)}")
    for path in sorted(plan.paths - list_part_paths(home, plan.entries)):
        print(f"  {path} (listed by no ingest)")
    size_mb = sum(path.stat().st_size for path in plan.paths) / 1e6
    if not is_confirmed:
        confirm("Delete them? (--yes skips this question)", abort=True, err=True)
    execute_purge(home, plan, *selectors or ())
    print(f"Deleted {len(plan.paths):,} files ({size_mb:,.1f} MB).")
