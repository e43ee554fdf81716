"""What the Dagster UI shows for an artifact."""

import json
from pathlib import Path
from typing import Any

import dagster as dg
import pandas as pd

from tapestry_assets.engine.artifacts import Artifact
from tapestry_assets.engine.stage import Stage


def build_metadata(stage: Stage, artifact: Artifact) -> dict[str, Any]:
    manifest = artifact.manifest
    metadata = convert_metadata(stage.display(artifact)) if stage.display else {}
    if manifest.format in ("parquet", "safetensors"):
        metadata["dagster/row_count" if manifest.format == "parquet" else "arrays"] = manifest.row_count
    if provenance := manifest.provenance:
        metadata |= {
            "seasons read": ", ".join(provenance.seasons) or "none",
            "last week read": provenance.last_week or "none",
            "latest release read": provenance.last_release or "none",
            "rows read": provenance.rows,
            "rows read with no release time": provenance.undated_rows,
        }
    if manifest.notes:
        metadata["notes"] = " ".join(manifest.notes)
    return metadata | manifest.facts


def convert_metadata(values: dict[str, Any]) -> dict[str, Any]:
    """Convert frames to tables, paths to links, and text that has several lines to Markdown."""
    return {name: _convert_value(value) for name, value in values.items()}


def _convert_value(value: Any) -> Any:
    match value:
        case pd.DataFrame():
            records = json.loads(value.to_json(orient="records", double_precision=3))
            schema = dg.TableSchema([dg.TableColumn(str(name)) for name in value.columns])
            return dg.MetadataValue.table([dg.TableRecord(record) for record in records], schema)
        case Path():
            return dg.MetadataValue.path(value)
        case str() if "\n" in value:
            return dg.MetadataValue.md(value)
    return value
