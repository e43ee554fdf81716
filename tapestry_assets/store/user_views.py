"""The views that `tapestry sql` shows: `location` holds a code, and each group is a column of its own."""

import duckdb
import pyarrow as pa

from tapestry_models.data.domain import Domain

CATALOG = "tapestry"
KEYED_VIEWS = ("releases", "statements", "latest", "truth", "vintages", "hub_forecasts", "forecast_files")


def create_user_views(database: duckdb.DuckDBPyConnection, domain: Domain) -> None:
    """Create the documented views in a catalog of their own, which hides the internal ones in `memory`."""
    database.from_arrow(_build_location_table(domain)).create("location_keys")
    database.execute(f"ATTACH ':memory:' AS {CATALOG}")
    groups = [f"keys.group_{index} AS {_quote(name)}" for index, name in enumerate(domain.group_columns)]
    key_columns = ["keys.code AS location", *groups]

    def expand_keys(source: str, example: str) -> str:
        columns = (
            ", ".join(key_columns) if name == "location" else f"source.{_quote(name)}"
            for name in database.sql(f"FROM memory.{example}").columns
        )
        join = "JOIN memory.location_keys AS keys ON keys.key = source.location"
        return (
            f"SELECT {', '.join(columns)} FROM memory.{source} AS source {join}"
            if groups
            else f"FROM memory.{source}"
        )

    for view in KEYED_VIEWS:
        database.execute(f"CREATE VIEW {CATALOG}.{view} AS {expand_keys(view, view)}")
    database.execute(f"""
        CREATE MACRO {CATALOG}.as_of(query_time) AS TABLE {expand_keys("as_of(query_time)", "latest")};
        CREATE VIEW {CATALOG}.calendar AS FROM memory.calendar;
        CREATE VIEW {CATALOG}.locations AS
        SELECT {", ".join(key_columns)}, keys.name, population, latitude, longitude, keys.parent
        FROM memory.location_keys AS keys;
        USE {CATALOG}
    """)


def _build_location_table(domain: Domain) -> pa.Table:
    locations = domain.locations
    codes = {location.key: location.code for location in locations}
    texts = {
        "key": list(codes),
        "code": list(codes.values()),
        "name": [location.name or location.code for location in locations],
        "parent": [codes.get(location.parent or "") for location in locations],
    } | {
        f"group_{index}": [location.groups[index] for location in locations]
        for index in range(len(domain.group_columns))
    }
    numbers = {
        "population": domain.populations,
        "latitude": domain.coordinates[:, 0],
        "longitude": domain.coordinates[:, 1],
    }
    return pa.table(
        {name: pa.array(values, pa.string()) for name, values in texts.items()}
        | {name: pa.array(values, from_pandas=True) for name, values in numbers.items()}
    )


def _quote(identifier: str) -> str:
    return '"{}"'.format(identifier.replace('"', '""'))
