"""The append-only store: immutable Parquet files, their manifest, and the queries over them."""
