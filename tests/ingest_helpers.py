"""Build small sources to ingest, and query the store."""

import json
import os
import subprocess
from datetime import date, datetime, time, timedelta

from typer.testing import CliRunner

from tapestry_assets.cli import app
from tapestry_assets.sources.hub_identity import IDENTITIES
from tapestry_assets.store import queries
from tapestry_assets.store.user_sql import run_query
from tapestry_models.data.hubs import HUBS
from tapestry_models.signals import LEVELS
from tapestry_models.weeks import EASTERN

HEADER = "signal,location,week_end,released,value"
FLU_FILE = "target-data/target-hospital-admissions.csv"


def write_csv(path, *rows, header=HEADER):
    path.write_text("".join(f"{line}\n" for line in (header, *rows)))
    return str(path)


def query_values(home, day="2099-01-01", signal="flu_admissions"):
    """`{(location, week): value}` at the end of an Eastern day."""
    rows = queries.query_as_of(home, datetime.combine(date.fromisoformat(day), time.max, EASTERN), signal)
    return {(row.location, f"{row.week_end:%Y-%m-%d}"): row.value for row in rows.itertuples()}


def query_rows(home, query):
    return list(run_query(home, query))[1:]


def read_store_files(home):
    return {path.name: path.read_bytes() for path in home.store.rglob("[!.]*") if path.is_file()}


def run_cli(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


def build_snapshot(*rows):
    return "".join(f"{line}\n" for line in ("date,location,value", *rows))


def build_forecast_file(reference, median, target="wk inc flu hosp", levels=LEVELS):
    """Ohio at horizon 1, and one row of another output type."""
    end = date.fromisoformat(reference) + timedelta(weeks=1)
    rows = [f"{reference},{target},1,{end},39,quantile,{level},{median + level - 0.5}" for level in levels]
    header = "reference_date,target,horizon,target_end_date,location,output_type,output_type_id,value"
    return "\n".join([header, *rows, f"{reference},peak week inc flu hosp,NA,NA,39,pmf,2026-01-10,1", ""])


class Clone:
    """A hub's git repository with commits at specified times."""

    def __init__(self, directory, hub="flusight"):
        self.directory = directory
        directory.mkdir()
        self.run_git("init", "-q", "-b", "main")
        self.run_git("config", "uploadpack.allowFilter", "true")
        tasks = json.dumps({"target": list(HUBS[hub].targets.values())})
        admin = json.dumps({"name": IDENTITIES[hub].title})
        self.commit("2023-01-01T00:00Z", {"hub-config/tasks.json": tasks, "hub-config/admin.json": admin})

    def __str__(self):
        return str(self.directory)

    def run_git(self, *arguments, commit_time="2023-01-01T00:00Z"):
        timestamp = datetime.fromisoformat(commit_time).isoformat()
        environment = os.environ | {
            "GIT_COMMITTER_DATE": timestamp,
            "GIT_AUTHOR_DATE": timestamp,
            "GIT_CONFIG_GLOBAL": os.devnull,
        }
        author = ("-c", "user.name=Example Team", "-c", "user.email=team@example.org")
        subprocess.run(
            ["git", *author, *arguments], cwd=self.directory, env=environment, check=True, capture_output=True
        )

    def commit(self, commit_time, files):
        for name, content in files.items():
            (self.directory / name).parent.mkdir(parents=True, exist_ok=True)
            (self.directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
        self.run_git("add", ".")
        self.run_git("commit", "-qm", "Update", commit_time=commit_time)
        return self
