"""The live sources, simulated by a loopback server and local git remotes."""

import json
import threading
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import dagster as dg
import pytest

from tapestry_assets.assets import weekly
from tapestry_assets.definitions import build_definitions
from tapestry_assets.sources.ingest import ingest_and_list_problems
from tapestry_assets.sources.live import cdc, delphi
from tapestry_assets.sources.live.freshness import FRESHNESS_RULES
from tapestry_assets.sources.live.pulls import store_pull
from tapestry_assets.sources.live.rate_limit import RateLimiter
from tapestry_assets.sources.live.settings import read_settings
from tapestry_assets.sources.live.status import read_statuses
from tapestry_assets.sources.releases import build_release_rows
from tapestry_assets.sources.summary import IngestSummary
from tapestry_assets.store import queries
from tapestry_assets.store.manifest import read_entries, write_entries
from tapestry_models.errors import TapestryError
from tapestry_models.weeks import get_week_end
from tests.ingest_helpers import (
    FLU_FILE,
    Clone,
    build_snapshot,
    query_rows,
    query_values,
    read_store_files,
    run_cli,
)

TOKEN = "s3cret-token"
OHIO = ("39", "2026-01-10")
PRELIMINARY = f"/resource/{cdc.NHSN_PRELIMINARY}.json"
WEEK_1, WEEK_2 = "2015-01-03", "2015-01-10"
SNAPSHOT_ROWS = {
    ("fluview_ilinet", "wili", "nation"): [("us", WEEK_1, 4.5)],
    ("fluview_ilinet", "num_patients", "nation"): [("us", WEEK_1, 9000)],
    ("fluview_ilinet", "ili", "state"): [
        ("nyc", WEEK_1, 4),
        ("ny_minus_nyc", WEEK_1, 2),
        ("ny", WEEK_1, 3),
        ("ny_minus_nyc", WEEK_2, 5),
        ("dc", WEEK_1, 0),
        ("dc", WEEK_2, 0),
    ],
    ("fluview_ilinet", "num_patients", "state"): [("dc", WEEK_2, 50), ("dc", WEEK_1, 0)],
    ("fluview_resp_lab_clinical", "pct_positive", "nation"): [("us", WEEK_1, 20)],
    ("fluview_resp_lab_clinical", "pct_positive", "state"): [("ny", WEEK_1, ""), ("ny_minus_nyc", WEEK_1, 7)],
    ("flusurv", "rate_overall", "state"): [("ca", WEEK_1, 6)],
    ("flusurv", "rate_overall", "flusurv_site"): [
        ("network_eip", WEEK_1, 8),
        ("network_all", WEEK_1, 9),
        ("ny_albany", WEEK_1, 1),
        ("ny_rochester", WEEK_1, 2),
        ("ny_albany", WEEK_2, 3),
    ],
}


def build_nhsn_record(week, location, flu):
    counts = {"totalconfflunewadm": str(flu), "totalconfc19newadm": "2.0", "totalconfrsvnewadm": "3.0"}
    return {"weekendingdate": f"{week}T00:00:00.000", "jurisdiction": location, **counts}


class FakeServiceHandler(BaseHTTPRequestHandler):
    """Respond as the services' documentation specifies, after any `server.queued_responses`."""

    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        server.requests.append((url.path, query, self.headers))
        if server.queued_responses.get(url.path):
            return server.queued_responses[url.path].pop(0)(self)
        if url.path.startswith("/resource/"):
            rows = server.tables[url.path.removeprefix("/resource/").removesuffix(".json")]
            rows = rows if query.get("$order") == ":id" else rows[::-1]
            self.send_text(json.dumps(rows[int(query["$offset"]) :][: min(int(query["$limit"]), 2)]))
        elif url.path == "/v5/archive/":
            location = {"state": "oh", "nation": "us"}[query["geo_type"]]
            since = query["report_time_query"].split(":")[0]
            rows = [
                f"{signal},{location},{row}\n"
                for signal in query["signal"].split(",")
                for row in server.versions
                if row >= since
            ]
            self.send_text("signal,geo_value,report_time,reference_time,value\n" + "".join(rows))
        elif url.path == "/v5/snapshot/":
            age_column, age = (",age_group", ",all") if query["source"] == "fluview_ilinet" else ("", "")
            rows = [
                f"{signal},2026-01-16,{query['geo_type']},{geo_value},{fill},{week},{value}{age}\n"
                for signal in query["signal"].split(",")
                for geo_value, week, value in server.snapshots.get(
                    (query["source"], signal, query["geo_type"]), []
                )
                if (fill := "nyc_plus_ny_minus_nyc" if geo_value == "ny" else "source")
                == query.get("fill_method", fill)
            ]
            header = f"signal,report_time,geo_type,geo_value,fill_method,reference_time,value{age_column}\n"
            self.send_text(header + "".join(rows))
        else:
            self.send_text("not found", 404)

    def send_text(self, text, status=200, **headers):
        self.send_response(status)
        for name, value in ({"Content-Length": len(text)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    """Point every live source at a loopback server or a local directory."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), FakeServiceHandler)
    shares = {f"percent_visits_{name}": "0.6" for name in ("influenza", "covid", "rsv")}
    rate = {
        "surveillance_network": "RSV-NET",
        "state": "Overall",
        "date": "2020-01-04T00:00:00.000",
        "date_type": "Week Ending Date",
        "age_category": "Overall",
        "sex": "All",
        "race": "All",
        "data_type": "Weekly Rate",
        "rate_type": "Observed",
    }
    server.snapshots = {key: list(rows) for key, rows in SNAPSHOT_ROWS.items()}
    server.requests, server.queued_responses = [], {}
    server.versions = ["2026-01-14T17:30:00Z,2026-01-10,1.5"]
    server.tables = {
        cdc.NHSN_PRELIMINARY: [
            build_nhsn_record("2026-01-10", location, 80) for location in ("OH", "CA", "GU", "USA", "VT")
        ],
        cdc.NHSN_OFFICIAL: [build_nhsn_record("2026-01-10", "OH", 95)],
        cdc.NSSP: [{"week_end": "2026-01-10T00:00:00.000", "geography": "Ohio", "county": "All", **shares}],
        cdc.RESP_NET: [
            rate | {"estimate": "2.5"},
            rate | {"estimate": "3", "rate_type": "Age-Adjusted"},
            rate | {"estimate": "4", "surveillance_network": "Combined"},
            rate | {"estimate": "5", "surveillance_network": "COVID-NET", "state": "New York"},
        ],
    }
    url = f"http://127.0.0.1:{server.server_port}"
    settings = {"cdc_url": url, "delphi_v5_url": f"{url}/v5/", "cdc_token": TOKEN}
    settings |= {f"{hub}_url": (tmp_path / hub).as_uri() for hub in ("flusight", "covid", "rsv")}
    for name, value in (settings | {"backoff_s": "0", "attempts": "3"}).items():
        monkeypatch.setenv(f"TAPESTRY_{name.upper()}", value)
    monkeypatch.setenv("DELPHI_EPIDATA_KEY", TOKEN)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    urls = [value for name, value in read_settings() if name.endswith("_url")]
    assert all(source_url.startswith((url, "file://")) for source_url in urls)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def pull_nhsn(home, dataset=cdc.NHSN_PRELIMINARY):
    cdc.pull_nhsn(read_settings(), dataset, home, "now", IngestSummary(dataset))


class FakeClock:
    def __init__(self):
        self.now = 1000.0

    def get_time(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


def build_client(home, clock=None):
    clock = clock or FakeClock()
    return delphi.DelphiClient(
        read_settings(), RateLimiter(home.root / "requests.json", clock.get_time, clock.sleep)
    )


def pull_snapshot(home, signal):
    delphi.pull_snapshot(build_client(home), signal, home, "now", IngestSummary(f"Delphi {signal}"))


def pull_archive(home):
    delphi.pull_archive(build_client(home), "nhsn", home, "now", IngestSummary("archive"))


def build_response(text, status=200, **headers):
    return lambda handler: handler.send_text(text, status, **headers)


def test_ingest_pulls_every_source_and_one_failure_does_not_stop_the_others(home, server, tmp_path):
    Clone(tmp_path / "flusight").commit("2026-01-14T18:00Z", {FLU_FILE: build_snapshot("2026-01-03,39,70")})
    Clone(tmp_path / "rsv", "rsv")
    with pytest.raises(TapestryError, match=r"1 of 12 sources.*\nCOVID-19 hub: git clone failed"):
        run_cli("ingest")
    assert query_values(home)[OHIO] == 95 and query_values(home)["39", "2026-01-03"] == 70
    assert query_values(home, signal="rsv_ed")[OHIO] == 0.006
    assert query_values(home, "2026-01-14", "rsv_ed")[OHIO] == 0.015
    history = {"ili_percent": 4.5, "flu_positivity": 20, "flusurv_rate": 9}
    for signal, value in history.items():
        assert query_values(home, "2015-09-01", signal)["US", WEEK_1] == value
    assert query_values(home, "2020-09-01", "rsvnet_rate") == {("US", "2020-01-04"): 2.5}
    assert query_values(home, "2020-09-01", "covidnet_rate") == {("36", "2020-01-04"): 5}
    outcomes = {source: status.outcome for source, status in read_statuses(home).items()}
    assert outcomes == dict.fromkeys(FRESHNESS_RULES, "stale") | {"COVID-19 hub": "failed"}

    Clone(tmp_path / "covid", "covid")
    rows = query_rows(home, "FROM releases ORDER BY ALL")
    assert (
        run_cli("ingest").count("nothing new") == 12
        and query_rows(home, "FROM releases ORDER BY ALL") == rows
    )
    assert all(TOKEN in (headers["X-App-Token"], headers["token"]) for *_, headers in server.requests)
    assert not any(TOKEN.encode() in content for content in read_store_files(home).values())


def test_every_page_is_read_and_the_pull_is_dated(home, server):
    started = datetime.now(UTC)
    pull_nhsn(home)
    assert [query["$offset"] for _, query, _ in server.requests] == ["0", "2", "4", "5"]
    assert {location for location, _ in query_values(home)} == {"39", "06", "US", "50"}
    assert started < queries.query_last_releases(home)["flu_admissions"] < datetime.now(UTC)
    server.tables[cdc.NHSN_PRELIMINARY][0]["totalconfflunewadm"] = "81"
    del server.tables[cdc.NHSN_PRELIMINARY][1]["totalconfflunewadm"]
    pull_nhsn(home)
    assert query_values(home)[OHIO] == 81 and ("06", "2026-01-10") not in query_values(home)
    assert query_rows(home, "SELECT count(*) FROM releases") == [("14",)]


def test_last_fridays_table_does_not_override_wednesdays(home, server):
    server.tables[cdc.NHSN_PRELIMINARY] = [
        build_nhsn_record("2026-01-10", "OH", 99),
        build_nhsn_record("2026-01-17", "OH", 60),
    ]
    pull_nhsn(home)
    pull_nhsn(home, cdc.NHSN_OFFICIAL)
    assert query_values(home)[OHIO] == 99


TRANSIENT_FAILURES = {
    "HTTP 429": build_response("slow down", 429),
    "HTTP 503": build_response("down", 503),
    "truncated": build_response('[{"jurisdiction": "O'),
    "invalid JSON": build_response(""),
    "RemoteProtocolError": build_response("[]", **{"Content-Length": 99}),
    "ReadTimeout": lambda handler: handler.rfile.read(1),
}


@pytest.mark.parametrize("message", TRANSIENT_FAILURES)
def test_transient_failure_is_retried_and_persistent_failure_stores_nothing(
    home, server, monkeypatch, message
):
    monkeypatch.setenv("TAPESTRY_TIMEOUT_S", "0.1" if message == "ReadTimeout" else "60")
    server.queued_responses[PRELIMINARY] = [TRANSIENT_FAILURES[message]] * 3
    with pytest.raises(TapestryError, match=f"3 attempts.*{message}"):
        pull_nhsn(home)
    assert query_values(home) == {}
    monkeypatch.setenv("TAPESTRY_TIMEOUT_S", "60")
    server.queued_responses[PRELIMINARY] = [
        TRANSIENT_FAILURES["HTTP 503" if message == "ReadTimeout" else message]
    ] * 2
    pull_nhsn(home)
    assert len(query_values(home)) == 4


def test_backoff_doubles_and_respects_retry_after(home, server, monkeypatch):
    delays = []
    monkeypatch.setattr("tenacity.nap.time.sleep", delays.append)
    monkeypatch.setenv("TAPESTRY_BACKOFF_S", "2")
    monkeypatch.setenv("TAPESTRY_ATTEMPTS", "5")
    server.queued_responses[PRELIMINARY] = [
        build_response("", 500),
        build_response("", 500),
        build_response("", 429, **{"Retry-After": 30}),
    ]
    pull_nhsn(home)
    assert delays == [2, 4, 30]


ROW = build_nhsn_record("2026-01-10", "OH", 1)
UPDATED = "X-SODA2-Truth-Last-Modified"


@pytest.mark.parametrize(
    ("responses", "message"),
    [
        ([build_response("[]")], "the response is empty"),
        ([build_response('{"error": true}')], "expected a list of rows"),
        (
            [build_response(json.dumps([ROW]).replace("rsvnewadm", "rsv")), build_response("[]")],
            "Expected: .*totalconfrsvnewadm",
        ),
        ([build_response(f"Invalid app token {TOKEN}", 403)], r"HTTP 403: 'Invalid app token \*\*\*'"),
        ([build_response("", 302, Location="/elsewhere")], "HTTP 302"),
        ([build_response(json.dumps([ROW]))] * 2, "repeated a page"),
        (
            [build_response(json.dumps([ROW]), **{UPDATED: "1"}), build_response("[]", **{UPDATED: "2"})],
            "updated the table",
        ),
    ],
)
def test_invalid_response_stores_nothing(home, server, responses, message):
    server.queued_responses[PRELIMINARY] = list(responses)
    with pytest.raises(TapestryError, match=message):
        pull_nhsn(home)
    assert query_values(home) == {} and len(server.requests) == len(responses)


def test_a_malformed_token_is_not_shown(home, server, monkeypatch):
    monkeypatch.setenv("TAPESTRY_CDC_TOKEN", f"{TOKEN}\nmore")
    with pytest.raises(TapestryError, match="token contains invalid characters") as error_info:
        pull_nhsn(home)
    assert TOKEN not in str(error_info.value) and not server.requests


def test_field_case_07_a_week_labelled_by_its_sunday_joins_the_next_saturday(home, server):
    server.versions = ["2026-01-21T17:30:00Z,2026-01-11,80"]
    pull_archive(home)
    assert query_values(home) == {("39", "2026-01-17"): 80, ("US", "2026-01-17"): 80}


def test_field_case_06_a_version_labelled_by_its_week_counts_from_that_weeks_end(home, server):
    server.versions = ["2026-01-11T00:00:00Z,2026-01-10,80", "2026-01-22T00:00:00Z,2026-01-10,95"]
    pull_archive(home)
    days = ("2026-01-11", "2026-01-16", "2026-01-17", "2026-01-21", "2026-01-22")
    assert [query_values(home, day).get(OHIO) for day in days] == [None, None, 80, 80, 95]


def test_field_case_06_versions_after_the_requested_range_are_rejected(home, server):
    server.versions.append(f"{datetime.now(UTC) + timedelta(days=2):%Y-%m-%dT%H:%M:%SZ},2026-01-10,95")
    with pytest.raises(TapestryError, match=r"has report_time .* or earlier"):
        pull_archive(home)
    assert query_values(home) == {}


def test_archive_request_starts_at_the_last_stored_version(home, server):
    server.queued_responses["/v5/archive/"] = [
        build_response("signal,geo_value,report_time,reference_time,value\nconfirmed")
    ]
    pull_archive(home)
    server.versions.append("2026-01-16T17:30:00Z,2026-01-10,95")
    pull_archive(home)
    assert server.requests[-1][1]["report_time_query"].startswith("2026-01-14:")
    assert (query_values(home, "2026-01-15")[OHIO], query_values(home)[OHIO]) == (1.5, 95)


@pytest.mark.parametrize(
    ("signal", "expected"),
    [
        ("ili_percent", {("US", WEEK_1): 4.5, ("36", WEEK_1): 3, ("36", WEEK_2): 5, ("11", WEEK_2): 0}),
        ("flu_positivity", {("US", WEEK_1): 20, ("36", WEEK_1): 7}),
        ("flusurv_rate", {("US", WEEK_1): 9, ("06", WEEK_1): 6, ("36", WEEK_1): 1.5}),
    ],
)
def test_snapshot_includes_new_york_and_omits_weeks_without_patients(home, server, signal, expected):
    pull_snapshot(home, signal)
    assert query_values(home, signal=signal) == query_values(home, "2015-09-01", signal) == expected


@pytest.mark.parametrize(
    ("rows", "message"), [([], "is empty|has the signals"), ([("network_eip", WEEK_1, 8)], "'network_all'")]
)
def test_snapshot_without_national_rows_stores_nothing(home, server, rows, message):
    server.snapshots["flusurv", "rate_overall", "flusurv_site"] = rows
    with pytest.raises(TapestryError, match=message):
        pull_snapshot(home, "flusurv_rate")
    assert query_values(home, signal="flusurv_rate") == {}


def test_snapshot_extends_rows_from_the_legacy_endpoint(home, server):
    legacy_rows = build_release_rows(
        "ili_percent", ["US", "12"], WEEK_1, datetime(2026, 7, 1, tzinfo=UTC), [4, 2]
    )
    store_pull(home, "old", "delphi-ili_percent", legacy_rows, date.max, IngestSummary("Delphi ili_percent"))
    pull_snapshot(home, "ili_percent")
    latest, past = query_values(home, signal="ili_percent"), query_values(home, "2015-09-01", "ili_percent")
    assert (latest["US", WEEK_1], latest["12", WEEK_1], latest["36", WEEK_2]) == (4.5, 2, 5)
    assert (past["US", WEEK_1], past["12", WEEK_1]) == (4, 2)


def test_anonymous_requests_and_retries_stay_under_the_rate_limits(home, server, monkeypatch):
    monkeypatch.delenv("DELPHI_EPIDATA_KEY")
    clock, request_times = FakeClock(), {"/v5/archive/": [], "/v5/snapshot/": []}
    handle_request = FakeServiceHandler.do_GET

    def record_request(handler):
        request_times[urlsplit(handler.path).path].append(clock.now)
        handle_request(handler)

    def pull_all_sources():
        for source in delphi.ARCHIVES:
            delphi.pull_archive(build_client(home, clock), source, home, "now", IngestSummary(source))
        for signal in delphi.SNAPSHOTS:
            delphi.pull_snapshot(build_client(home, clock), signal, home, "now", IngestSummary(signal))

    monkeypatch.setattr(FakeServiceHandler, "do_GET", record_request)
    pull_all_sources()
    assert [len(times) for times in request_times.values()] == [4, 6] and clock.now == 1062
    server.queued_responses = {path: [build_response("", 503)] * 2 for path in request_times}
    pull_all_sources()
    assert len(server.requests) == 24
    for times, limit in zip(request_times.values(), (5, 3), strict=True):
        assert min(later - earlier for earlier, later in zip(times, times[limit:], strict=False)) > 60


def test_request_61_in_an_hour_fails_unless_a_key_is_set(home, server, monkeypatch):
    clock = FakeClock()
    keyed_client = build_client(home, clock)
    monkeypatch.delenv("DELPHI_EPIDATA_KEY")
    client = build_client(home, clock)
    for _ in range(60):
        client.rate_limiter.acquire_slot("archive")
    with pytest.raises(TapestryError, match=r"60 requests per hour.*49 minutes"):
        client.fetch_table("snapshot", "flusurv", ["rate_overall"], "state")
    assert not server.requests
    keyed_client.fetch_table("snapshot", "flusurv", ["rate_overall"], "state")
    clock.sleep(49 * 60)
    client.fetch_table("snapshot", "flusurv", ["rate_overall"], "state")
    assert len(server.requests) == 2


def test_source_that_stopped_advancing_is_reported_until_it_recovers(home, server, tmp_path):
    last_week = get_week_end(date.today() - timedelta(days=8))
    server.tables[cdc.NHSN_PRELIMINARY] = [build_nhsn_record(last_week, "OH", 80)]
    server.versions = [f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ},{last_week},1.5"]
    Clone(tmp_path / "flusight").commit(
        datetime.now(UTC).isoformat(), {FLU_FILE: build_snapshot(f"{last_week},39,70")}
    )
    for hub in ("covid", "rsv"):
        Clone(tmp_path / hub, hub)
    output = run_cli("ingest")
    assert "Warning: this source is stale: flu_admissions ends with week 2026-01-10" in output
    fresh_sources = {source for source, status in read_statuses(home).items() if status.outcome == "ok"}
    assert fresh_sources == {"FluSight hub", "NHSN preliminary", "Delphi nhsn archive", "Delphi nssp archive"}

    server.tables[cdc.NHSN_OFFICIAL] = [build_nhsn_record(last_week, "OH", 95)]
    server.queued_responses[PRELIMINARY] = [build_response("gone", 404)]
    problems = "\n".join(ingest_and_list_problems(home))
    assert "NHSN preliminary: GET " in problems and "returned HTTP 404" in problems
    assert "NSSP is stale" in problems
    assert "NHSN official" not in problems and read_statuses(home)["NHSN official"].outcome == "ok"


def test_scheduled_run_keeps_the_round_and_fails_when_sources_fail(world, server, monkeypatch):
    write_entries(world, [replace(entry, source="releases.csv") for entry in read_entries(world)])
    for name in ("TAPESTRY_CDC_URL", "TAPESTRY_DELPHI_V5_URL"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{server.server_port}/missing/")
    config = dg.RunConfig({"submissions": weekly.RoundSettings(recipe="baseline", ingest_first=True)})
    job = build_definitions(world).resolve_job_def("weekly_round")
    result = job.execute_in_process(config, partition_key="2026-01-17", raise_on_error=False)
    assert not result.success
    assert "12 of 12 sources" in result.failure_data_for_node("submissions").error.message
    assert len(list(world.rounds.glob("2026-01-17/1/*/model-output/*/2026-01-17-*.csv"))) == 3


def test_error_names_the_url_without_its_credentials(home, server, monkeypatch):
    host = f"127.0.0.1:{server.server_port}"
    monkeypatch.setenv("TAPESTRY_CDC_URL", f"http://team:secret@{host}/missing")
    with pytest.raises(TapestryError) as error_info:
        pull_nhsn(home)
    assert str(error_info.value) == f"GET http://{host}/missing{PRELIMINARY} returned HTTP 404: 'not found'"
