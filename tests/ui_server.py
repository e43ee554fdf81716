"""Starts `tapestry ui` on a free loopback port, and reads its state through GraphQL."""

import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import httpx

from tapestry_assets.settings.home import Home
from tests.commands import start_command

TIMEOUT_SECONDS = 400
POLL_SECONDS = 1
ASSET_QUERY = """query($path: [String!]!, $partition: String) {
  assetNodeOrError(assetKey: {path: $path}) {
    ... on AssetNode { staleStatus(partition: $partition) dependencyKeys { path } }
  }
}"""
RUNS_QUERY = """{ runsOrError { ... on Runs { results { id status jobName tags { key value } } } } }"""


def wait_until(condition):
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, f"The condition was still false after {TIMEOUT_SECONDS} s."
        time.sleep(POLL_SECONDS)
    return value


@dataclass
class Server:
    home: Home
    url: str

    def query(self, text, **variables):
        body = {"query": text, "variables": variables}
        response = httpx.post(f"{self.url}/graphql", json=body, timeout=TIMEOUT_SECONDS, trust_env=False)
        return response.raise_for_status().json()["data"]

    def read_asset(self, asset, partition=None):
        return self.query(ASSET_QUERY, path=asset.split("/"), partition=partition)["assetNodeOrError"]

    def wait_for_status(self, status, asset, partition=None):
        wait_until(lambda: self.read_asset(asset, partition).get("staleStatus") == status)

    def list_runs(self):
        """Return the runs, newest first."""
        return self.query(RUNS_QUERY)["runsOrError"]["results"]

    @contextmanager
    def expect_runs(self, status="SUCCESS", count=1):
        """Wait for `count` runs that the block launches to end with `status`, and collect their ids."""
        earlier, run_ids = {run["id"] for run in self.list_runs()}, []
        yield run_ids

        def list_finished():
            runs = [run for run in self.list_runs() if run["id"] not in earlier]
            finished = [run for run in runs if run["status"] in ("SUCCESS", "FAILURE")]
            return len(finished) >= count and finished

        finished = wait_until(list_finished)
        assert [run["status"] for run in finished] == [status] * count
        run_ids += [run["id"] for run in finished]


@contextmanager
def serve_ui(home, *options):
    """Serve `$TAPESTRY_HOME`, which must be `home`."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    server = Server(home, f"http://127.0.0.1:{port}")
    process = start_command("ui", "--port", port, *options, stdout=subprocess.DEVNULL, stderr=None)

    def is_serving():
        assert process.poll() is None
        with suppress(httpx.TransportError):
            return server.read_asset("releases")

    try:
        wait_until(is_serving)
        yield server
    finally:
        process.terminate()
        process.wait(TIMEOUT_SECONDS)
