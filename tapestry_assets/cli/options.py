"""Options that several commands share."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

if TYPE_CHECKING:
    from tapestry_assets.engine.executors import ExecutionOptions

Recipes = Annotated[list[str] | None, Option("--recipe", help="A recipe's name; repeats. Default: pooled.")]
Seasons = Annotated[
    list[str] | None,
    Option("--season", help="A fold, such as 2025-26; repeats. Default: the latest scorable."),
]
Seeds = Annotated[
    list[int] | None, Option("--seed", min=0, max=2**31, help="Repeats. Default: 42, 43 and 44.")
]
DomainName = Annotated[str, Option("--domain", help="The forecasting problem: cdc, or an ingested domain.")]
QueryDomain = Annotated[
    str | None, Option("--domain", help="An ingested domain. Default: cdc, or inside a model, its own.")
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Device = Annotated[str, Option("--device", help="Where the study's networks train: cpu or cuda.")]
Workers = Annotated[int | None, Option("--workers", min=1, help="Processes. Default: one per core, up to 6.")]
Scheduler = Annotated[str | None, Option("--scheduler", help="Run on this Dask scheduler: tcp://HOST:PORT.")]
SlurmJobs = Annotated[int | None, Option("--slurm", min=1, help="Run on this many Slurm jobs.")]
IngestSelectors = Annotated[
    list[str] | None,
    Argument(
        metavar="[ID|SOURCE]...",
        help="An ID from `tapestry log`, or a source: a file's name or path, flusight and so on.",
    ),
]


def build_execution_options(
    workers: int | None = None,
    device: str = "cpu",
    scheduler: str | None = None,
    slurm_jobs: int | None = None,
    batch_size: int | None = None,
) -> ExecutionOptions:
    from tapestry_assets.engine.executors import ExecutionOptions
    from tapestry_assets.engine.processes import get_default_worker_count
    from tapestry_models.errors import resolve_name
    from tapestry_models.forecasting.network.device import DEVICES

    device = resolve_name("device", device, DEVICES)
    return ExecutionOptions(
        workers or get_default_worker_count(), device, batch_size, scheduler, slurm_jobs, show_progress=True
    )
