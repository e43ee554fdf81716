"""The directory that holds one team's releases and everything derived from them."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

DEFAULT_DOMAIN = "cdc"
MODEL_DOMAIN_VARIABLE = "TAPESTRY_MODEL_DOMAIN"  # The default domain of a running model's queries.
UI_URL_VARIABLE = "TAPESTRY_UI_URL"  # `tapestry ui` sets it for its own sensors.


@dataclass(frozen=True)
class Home:
    """A home with one domain selected. Recipes, plug-ins and the Dagster instance serve every domain."""

    root: Path
    domain: str = DEFAULT_DOMAIN

    @classmethod
    def default(cls) -> Home:
        """Return `$TAPESTRY_HOME`, or `~/.tapestry`."""
        return cls(Path(os.environ.get("TAPESTRY_HOME") or "~/.tapestry").expanduser().resolve())

    def select_domain(self, name: str) -> Home:
        return replace(self, domain=name)

    @property
    def domains(self) -> Path:
        return self.root / "domains"

    @property
    def domain_directory(self) -> Path:
        """The root of everything that belongs to the selected domain. For `cdc` it is the home itself."""
        return self.root if self.domain == DEFAULT_DOMAIN else self.domains / self.domain

    @property
    def definition(self) -> Path:
        """The selected domain, as resolved from its description."""
        return self.domain_directory / "domain.json"

    @property
    def description(self) -> Path:
        """The selected domain's description, with absolute paths."""
        return self.domain_directory / "description.json"

    @property
    def store(self) -> Path:
        """The ingested data, which cannot be rebuilt."""
        return self.domain_directory / "store"

    @property
    def recipes(self) -> Path:
        return self.root / "recipes.yaml"

    @property
    def signals(self) -> Path:
        """The user's own covariates of `cdc`."""
        return self.root / "signals.yaml"

    @property
    def team(self) -> Path:
        return self.root / "team.yaml"

    @property
    def decisions(self) -> Path:
        """The team's masks, exclusions and adjustments."""
        return self.domain_directory / "decisions.yaml"

    @property
    def deadlines(self) -> Path:
        """The overrides set by `tapestry deadline`."""
        return self.domain_directory / "deadlines.yaml"

    @property
    def plugins(self) -> Path:
        """Modules that hold the user's own forecasters."""
        return self.root / "plugins"

    @property
    def demo(self) -> Home:
        """The separate home that holds the synthetic world."""
        return Home(self.root / "demo")

    @property
    def assets(self) -> Path:
        return self.domain_directory / "assets"

    @property
    def dagster(self) -> Path:
        return self.root / "dagster"

    @property
    def sweeps(self) -> Path:
        return self.domain_directory / "sweeps"

    @property
    def rounds(self) -> Path:
        """The submissions written for each round."""
        return self.domain_directory / "rounds"


def get_packaged_path(name: str) -> Path:
    """Return the path of `sql` or a Dagster settings file: inside the wheel, or at the root of a checkout."""
    package = Path(__file__).parents[1]
    return package / "_data" / name if (package / "_data").is_dir() else package.parent / name
