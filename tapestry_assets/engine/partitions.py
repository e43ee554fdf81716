"""Partition keys, and the mappings that decide which seasons reach a fold."""

from collections.abc import Callable
from typing import NamedTuple

from tapestry_models.data.domain import Domain
from tapestry_models.data.folds import get_fold, get_history_season, list_folds, list_seasons


class AssetPartition(NamedTuple):
    """One partition of one asset, such as `scores/c1` at `2025-26|42`. An unpartitioned asset has ""."""

    asset: str
    partition: str = ""

    def __str__(self) -> str:
        return f"{self.asset}[{self.partition}]" if self.partition else self.asset


class BacktestKey(NamedTuple):
    """One recipe on one fold with one seed."""

    recipe: str
    fold: str
    seed: int

    def get_partition(self, asset: str) -> AssetPartition:
        """Return the partition of `asset` for this fold and seed."""
        return AssetPartition(asset, f"{self.fold}|{self.seed}")

    def get_recipe_partition(self, kind: str) -> AssetPartition:
        """Return the partition of this recipe's own asset of a `kind` such as `scores`."""
        return self.get_partition(f"{kind}/{self.recipe}")


class Partitioning(NamedTuple):
    """The keys of a partitioned asset. With `has_seeds`, each is crossed with a seed, as in `2025-26|42`."""

    list_keys: Callable[[Domain], list[str]]
    has_seeds: bool = False


def list_fold_names(domain: Domain) -> list[str]:
    return list(list_folds(domain))


def list_stored_seasons(domain: Domain) -> list[str]:
    return [get_history_season(domain), *list_seasons(domain)]


BY_SEASON = Partitioning(list_stored_seasons)
BY_FOLD = Partitioning(list_fold_names)
BY_FOLD_AND_SEED = Partitioning(list_fold_names, has_seeds=True)


def parse_fold_name(partition: str) -> str:
    """Return the fold of a partition, which may or may not have a seed."""
    return partition.partition("|")[0]


def parse_fold_and_seed(partition: str) -> tuple[str, int]:
    fold, seed = partition.split("|")
    return fold, int(seed)


def select_training_seasons(domain: Domain, fold: str) -> list[str]:
    """Return the seasons that `fold` may train on."""
    return list(get_fold(fold, domain).training_seasons)


def select_input_seasons(domain: Domain, fold: str) -> list[str]:
    """Return the season that `fold` evaluates and every earlier one."""
    evaluated = get_fold(fold, domain).season
    return [get_history_season(domain), *(season for season in list_seasons(domain) if season <= evaluated)]
