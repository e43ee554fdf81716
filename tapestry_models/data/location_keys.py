"""Conversion of the internal `location` keys to the columns that users see."""

import pandas as pd

from tapestry_models.data.domain import Domain


def expand_location_keys(frame: pd.DataFrame, domain: Domain) -> pd.DataFrame:
    """Replace the keys in `location` by codes, and insert the domain's group columns after it.

    A group column whose name `frame` already has gets the suffix `_group`.
    """
    if not domain.group_columns or "location" not in frame:
        return frame
    keys = frame["location"].astype(object)
    codes = keys.map({location.key: location.code for location in domain.locations})
    # A value that is not a key, such as the label of a total, is kept.
    expanded = frame.assign(location=codes.where(codes.notna(), keys))
    for index, column in enumerate(domain.group_columns):
        groups = keys.map({location.key: location.groups[index] for location in domain.locations})
        name = f"{column}_group" if column in frame else column
        expanded.insert(frame.columns.get_loc("location") + 1 + index, name, groups)
    return expanded
