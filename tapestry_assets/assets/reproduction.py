"""Make an edition's files again from its record, in a temporary home that has the recorded state."""

import os
from collections.abc import Collection
from dataclasses import replace
from datetime import date
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from unittest.mock import patch

from tapestry_assets.assets.graph import build_graph
from tapestry_assets.assets.rounds import configure_round
from tapestry_assets.assets.submissions import ASSET, RoundRequest, build_published_view, load_round_model
from tapestry_assets.engine.executors import ExecutionOptions
from tapestry_assets.engine.partitions import AssetPartition
from tapestry_assets.engine.scheduler import build
from tapestry_assets.files import write_atomically
from tapestry_assets.settings.home import Home
from tapestry_assets.store.manifest import get_part_path, get_parts_directory, write_entries
from tapestry_assets.submissions.delivery import Files
from tapestry_assets.submissions.editions import Edition, get_edition
from tapestry_assets.submissions.records import (
    EditionRecord,
    HomeSnapshot,
    get_code_version,
    list_settings_files,
)
from tapestry_assets.submissions.round import build_round
from tapestry_assets.submissions.sent import read_sent_files
from tapestry_models.errors import TapestryError
from tapestry_models.notes import collect_notes


class Reproduction(NamedTuple):
    edition: Edition
    files: Files
    is_identical: dict[Path, bool]  # For each file that is stored or was made.
    differences: list[str]  # Between the recorded code and libraries and the present ones.


def reproduce_round(
    home: Home, reference: date, edition: int | None = None, options: ExecutionOptions | None = None
) -> list[Reproduction]:
    """Recompute the hubs' files of `edition`, or else those marked as sent, or else the only edition's.

    Nothing in `home` changes, except that new fits are stored.
    """
    hubs: dict[int | None, set[str]] = {}
    for file in read_sent_files(home, reference) if edition is None else ():
        hubs.setdefault(file.edition, set()).add(file.hub)
    return [
        _reproduce_edition(home, get_edition(home, reference, number), names, options)
        for number, names in (hubs or {edition: set()}).items()
    ]


def _reproduce_edition(
    home: Home, edition: Edition, hubs: Collection[str], options: ExecutionOptions | None
) -> Reproduction:
    """Keep the files of `hubs`, or all if it is empty."""
    if (record := edition.record) is None:
        raise TapestryError(
            f"Cannot reproduce {edition.describe()}: an earlier version of Tapestry stored it, with no "
            f"record. Its files are in {edition.directory}."
        )
    with TemporaryDirectory(prefix="tapestry-reproduce-") as directory:
        scratch = replace(home, root=Path(directory))
        _restore_snapshot(home, record.home, scratch)
        try:
            with patch.dict(os.environ, TAPESTRY_HOME=directory), collect_notes():
                files, model_hash = _rebuild_files(home, scratch, edition, record, options)
        except TapestryError as error:
            differences = record.code.list_differences(get_code_version(record.code.model))
            raise TapestryError(
                " ".join([f"Cannot reproduce {edition.describe()}: {error}", *differences])
            ) from None
    files, stored = (
        {path: content for path, content in version.items() if not hubs or path.parts[0] in hubs}
        for version in (files, edition.read_files())
    )
    is_identical = {path: files.get(path) == stored.get(path) for path in sorted({*files, *stored})}
    return Reproduction(
        edition, files, is_identical, record.code.list_differences(get_code_version(model_hash))
    )


def _rebuild_files(
    home: Home, scratch: Home, edition: Edition, record: EditionRecord, options: ExecutionOptions | None
) -> tuple[Files, str]:
    """Return the files, and the hash of the code that made them."""
    plan, node = record.plan, AssetPartition(ASSET, str(edition.reference))
    request = RoundRequest(recipe=plan.recipe, seed=plan.seed)
    graph = configure_round(build_graph(scratch), edition.reference, request, plan.decisions)
    parents = graph.collect_ancestry([node])[node]
    _share_artifacts(home, scratch, {stage.kind for stage in graph.stages.values() if stage.is_retained})
    context = build(graph, parents, options).resolver.create_context(node)
    assert context is not None
    inputs, recipe = context[f"{plan.recipe}:inputs"], context.settings.recipes[plan.recipe]
    view = build_published_view(inputs, graph.domain, node.partition, recipe)
    return build_round(
        scratch, plan, view, partial(load_round_model, context)
    ).files, context.fingerprint.code


def _restore_snapshot(home: Home, snapshot: HomeSnapshot, scratch: Home) -> None:
    """Link the user's own files, such as plug-ins, and write the recorded settings and manifest."""
    root = Home(home.root)
    private = [root.domains, root.store, root.assets, root.rounds, root.sweeps, root.dagster, root.team]
    for path in set(home.root.iterdir()) - {
        *private,
        *(home.root / name for name in list_settings_files(home)),
    }:
        (scratch.root / path.name).symlink_to(path.absolute())
    for name in snapshot.settings.keys() & list_settings_files(home):
        write_atomically(scratch.root / name, snapshot.settings[name])
    for entry in snapshot.entries:
        if not all(get_part_path(home, part).exists() for part in entry.parts):
            raise TapestryError(
                f"Ingest {entry.id} ({entry.source}), which this edition used, has been purged. "
                "Ingest the same data again to reproduce it."
            )
    write_entries(scratch, snapshot.entries)
    get_parts_directory(scratch).symlink_to(get_parts_directory(home).absolute())


def _share_artifacts(home: Home, scratch: Home, kinds: Collection[str]) -> None:
    """Share the artifacts of `kinds`, which are never deleted and are found by their fingerprints."""
    (scratch.assets / "artifacts").mkdir(parents=True)
    for kind in kinds:
        if (directory := home.assets / "artifacts" / kind).is_dir():
            (scratch.assets / "artifacts" / kind).symlink_to(directory.absolute())
