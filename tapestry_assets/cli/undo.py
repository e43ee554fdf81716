from tapestry_assets import api
from tapestry_assets.cli.options import DomainName, IngestSelectors


def run_undo(selectors: IngestSelectors = None, domain: DomainName = "cdc") -> None:
    """Revert ingests, without deleting their data. Default: those of the last command that stored any."""
    from tapestry_assets.settings.domains import format_domain_option, open_home
    from tapestry_assets.store.ledger import format_ids

    ingests = api.undo_ingests(*selectors or (), domain=domain)
    for description in ingests["description"]:
        print(f"Removed {description}")
    ids = format_ids(set(ingests["id"]))
    print(f"To restore: tapestry redo {ids}{format_domain_option(open_home(domain).domain)}")
