"""The command line. Each command imports what it needs when it runs, which keeps `--help` fast."""

import errno
import gc
import os
import sys
from importlib import import_module

import typer

from tapestry_assets.cli.submitting import print_notes
from tapestry_models.errors import TapestryError

COMMANDS = (
    *("demo", "init", "ingest", "log", "undo", "redo", "purge", "as-of", "sql"),
    *("backtest", "export", "audit", "sweep"),
    *("forecast", "mask", "exclude", "adjust", "decisions", "sent", "reproduce", "scorecard"),
    *("deadline", "validate", "score", "compare", "report", "ui"),
)
COMMANDS_FOR_MODELS = ("as-of", "sql", "validate")  # The others could reveal data from after a deadline.
GC_THRESHOLD = 100_000  # Allocations between collections.

app = typer.Typer(
    help="Forecast weekly disease surveillance, with backtests that see only what was public at the time.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


for _name in COMMANDS:
    _module_name = _name.replace("-", "_")
    app.command(_name)(getattr(import_module(f"{__name__}.{_module_name}"), f"run_{_module_name}"))


@app.callback()
def check_command_is_available(context: typer.Context) -> None:
    if context.invoked_subcommand not in COMMANDS_FOR_MODELS:
        from tapestry_assets.store.visibility import check_no_limit

        check_no_limit(f"`tapestry {context.invoked_subcommand}`")


def main() -> None:
    # Importing the libraries creates about a million long-lived objects, which each collection would scan.
    gc.set_threshold(GC_THRESHOLD)
    try:
        app(prog_name="tapestry")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except (TapestryError, OSError) as error:
        print_notes(getattr(error, "__notes__", ()))
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            sys.exit("Error: The disk is full. Free some space and run this again; finished work is kept.")
        sys.exit(f"Error: {error}")
