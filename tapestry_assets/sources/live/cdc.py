"""data.cdc.gov: NHSN admissions, NSSP emergency visits, and the COVID-19 and RSV hospital networks."""

from collections.abc import Mapping
from datetime import UTC, date, datetime

from tapestry_assets.settings.home import Home
from tapestry_assets.sources import downloads
from tapestry_assets.sources.live.pulls import store_pull
from tapestry_assets.sources.live.settings import LiveSettings
from tapestry_assets.sources.live.web import fetch_url, parse_json
from tapestry_assets.sources.parsing import normalize_text
from tapestry_assets.sources.releases import build_release_rows, filter_hub_locations
from tapestry_assets.sources.summary import IngestSummary
from tapestry_assets.sources.table_files import TableLayout, build_table_from_records
from tapestry_assets.sources.tables import Table
from tapestry_models.errors import TapestryError

NHSN_PRELIMINARY, NHSN_OFFICIAL, NSSP, RESP_NET = "mpgq-jmmr", "ua7e-t2fy", "rdmq-nq56", "kvib-3txy"
MAX_RECORDS = 1_000_000

SIGNAL_BY_NETWORK = {"covid-net": "covidnet_rate", "rsv-net": "rsvnet_rate"}
# Selects the unadjusted weekly rate of the whole population in RESP-NET.
NETWORK_FILTERS = {
    "age_category": "Overall",
    "sex": "All",
    "race": "All",
    "data_type": "Weekly Rate",
    "rate_type": "Observed",
    "date_type": "Week Ending Date",
}
NETWORKS = TableLayout(
    "the RESP-NET table",
    dict.fromkeys(("surveillance_network", "state", "date", "estimate", *NETWORK_FILTERS), ()),
)


def pull_nhsn(
    settings: LiveSettings, dataset: str, home: Home, command_id: str, summary: IngestSummary
) -> None:
    _pull_targets(settings, dataset, downloads.NHSN, {}, "nhsn", home, command_id, summary)


def pull_nssp(settings: LiveSettings, home: Home, command_id: str, summary: IngestSummary) -> None:
    _pull_targets(
        settings, NSSP, downloads.NSSP, {"$where": "county = 'All'"}, "nssp", home, command_id, summary
    )


def pull_networks(settings: LiveSettings, home: Home, command_id: str, summary: IngestSummary) -> None:
    condition = " AND ".join(f"{column} = '{value}'" for column, value in NETWORK_FILTERS.items())
    table = _fetch_table(settings, RESP_NET, {"$where": condition}, NETWORKS)
    is_selected = table.read_categories("surveillance_network").isin(list(SIGNAL_BY_NETWORK))
    for column, value in NETWORK_FILTERS.items():
        is_selected &= table.read_categories(column) == normalize_text(value)
    summary.record_dropped_rows("rows for other networks, strata and rate types", (~is_selected).sum())
    table, locations = filter_hub_locations(
        table.filter_rows(is_selected), "state", summary, national_name="overall"
    )
    signals = table.read_categories(
        "surveillance_network", lambda name: SIGNAL_BY_NETWORK[normalize_text(name)]
    )
    weeks, rates = table.read_dates("date"), table.read_numbers("estimate")
    rows = build_release_rows(signals, locations, weeks, datetime.now(UTC), rates)
    store_pull(home, command_id, "resp-net", rows, date.max, summary)


def _pull_targets(
    settings: LiveSettings,
    dataset: str,
    layout: TableLayout,
    query: Mapping[str, str],
    source: str,
    home: Home,
    command_id: str,
    summary: IngestSummary,
) -> None:
    """Require the columns of all three pathogens, so that a renamed column fails the pull."""
    complete_layout = TableLayout(layout.name, {**layout.required, **layout.one_of})
    table = _fetch_table(
        settings, dataset, {"$select": ",".join(complete_layout.required), **query}, complete_layout
    )
    _, rows = downloads.read_download(table, datetime.now(UTC), summary, strict=False)
    store_pull(home, command_id, source, rows, downloads.get_last_settled_week(table), summary)


def _fetch_table(
    settings: LiveSettings, dataset: str, query: Mapping[str, str], layout: TableLayout
) -> Table:
    """Fetch pages until an empty one, as the server may return fewer rows than `$limit`."""
    url = f"{settings.cdc_url.rstrip('/')}/resource/{dataset}.json"
    token = {"X-App-Token": settings.cdc_token.get_secret_value()}
    records: list[object] = []
    modified_times, previous_page = set(), None
    while True:
        paging = {"$order": ":id", "$limit": str(settings.page_rows), "$offset": str(len(records))}
        page, headers = fetch_url(settings, url, {**query, **paging}, token, parse_json)
        modified_times.add(headers.get("X-SODA2-Truth-Last-Modified"))
        if len(modified_times - {None}) > 1:
            raise TapestryError("CDC updated the table while it was being read. Ingest again.")
        if not isinstance(page, list):
            raise TapestryError(f"the response is a JSON {type(page).__name__}; expected a list of rows.")
        if not page:
            return build_table_from_records("the response", records, layout)
        if page == previous_page or len(records) > MAX_RECORDS:
            raise TapestryError(
                f"pagination repeated a page or exceeded {MAX_RECORDS:,} rows at offset {len(records)}."
            )
        records += page
        previous_page = page
