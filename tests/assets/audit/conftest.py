import shutil
from concurrent.futures import Executor, Future

import pytest

from tapestry_assets.assets.graph import build_graph
from tapestry_assets.audit.audit import audit_backtest
from tapestry_assets.engine.partitions import BacktestKey
from tapestry_assets.settings.home import Home
from tapestry_assets.sources.ingest import ingest
from tapestry_models.weeks import get_season_weeks, week_date
from tests import small_world
from tests.ingest_helpers import Clone, build_forecast_file


class SynchronousExecutor(Executor):
    """Runs the audit's builds in this process, which is quicker and reaches patched functions."""

    def submit(self, function, *arguments):
        future = Future()
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)
        return future


@pytest.fixture(scope="session")
def create_audited_home(tmp_path_factory):
    """Return a function that creates a home with the small world, ensemble forecasts and a plug-in."""
    template = Home(tmp_path_factory.mktemp("audited") / "home")
    small_world.ingest_rows(template, small_world.build_releases())
    references = [str(week_date(week)) for week in get_season_weeks(small_world.FOLD)[:11]]
    files = {
        f"model-output/FluSight-ensemble/{day}-FluSight-ensemble.csv": build_forecast_file(day, 100 + index)
        for index, day in enumerate(references)
    }
    ingest(template, [str(Clone(template.root.parent / "hub").commit("2023-11-01T00:00Z", files))])

    def create_home(source, settings=""):
        home = Home(tmp_path_factory.mktemp("audited") / "home")
        shutil.copytree(template.store, home.store)
        small_world.add_plugin(home, source.replace("REAL_HOME", str(home.root)), settings)
        (home.plugins / "linked").mkdir()
        (home.plugins / "linked" / "store").symlink_to(home.store)
        (home.plugins / ".#mine.py").symlink_to("missing")
        home.root.with_name("home-weights.txt").write_text("3")
        home.rounds.mkdir()
        return home

    return create_home


@pytest.fixture(scope="session")
def audit_plugin(create_audited_home):
    def run_audit(source, settings=""):
        home, backtest = create_audited_home(source, settings), BacktestKey("mine", small_world.FOLD, 42)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("UNALTERED_HOME", str(home.root))
            return audit_backtest(SynchronousExecutor(), build_graph, home, backtest)

    return run_audit
