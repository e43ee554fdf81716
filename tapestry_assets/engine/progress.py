"""A progress bar over the estimated cost of the partitions to compute."""

import sys
from collections.abc import Iterable, Mapping

from tqdm import tqdm

from tapestry_assets.engine.partitions import AssetPartition

LAYOUT = "{percentage:3.0f}%|{bar:20}| {elapsed}, {remaining} left  {desc}"
LOG_INTERVAL_SECONDS = 15  # Between lines when stderr is not a terminal.


class ProgressBar:
    def __init__(self, costs: Mapping[AssetPartition, float], is_shown: bool) -> None:
        self._costs, self._is_terminal = costs, sys.stderr.isatty()
        self._bar = tqdm(
            total=sum(costs.values()) + 1e-6,
            smoothing=0,
            miniters=0,
            disable=not (is_shown and costs),
            bar_format=LAYOUT if self._is_terminal else f"{LAYOUT}\n",
            leave=not self._is_terminal,
            mininterval=0.1 if self._is_terminal else LOG_INTERVAL_SECONDS,
        )

    def show_running(self, nodes: Iterable[AssetPartition]) -> None:
        self._bar.set_description_str(", ".join(map(str, nodes)), refresh=self._is_terminal)
        self._bar.update(0)

    def advance(self, node: AssetPartition) -> None:
        self._bar.update(self._costs.get(node, 0))

    def skip(self, node: AssetPartition) -> None:
        self._bar.total -= self._costs.get(node, 0)

    def close(self) -> None:
        self._bar.close()
