from tapestry_assets import api
from tapestry_assets.cli.options import DomainName, IngestSelectors


def run_redo(selectors: IngestSelectors = None, domain: DomainName = "cdc") -> None:
    """Restore undone ingests. Default: those of the last undo."""
    for description in api.redo_ingests(*selectors or (), domain=domain)["description"]:
        print(f"Restored {description}")
