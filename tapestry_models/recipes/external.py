"""Settings of the forecasters that users supply: Python classes, commands and stored forecasts."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, JsonValue

from tapestry_models.recipes.config import FrozenConfig


def _validate_arguments(arguments: Any) -> Any:
    if not isinstance(arguments, list | tuple) or not arguments:
        raise ValueError("expected a list such as [Rscript, plugins/model.R], because no shell is used")
    return arguments


type Arguments = Annotated[tuple[str, ...], BeforeValidator(_validate_arguments)]


class Plugin(FrozenConfig):
    """A user's forecaster, named as `module:Class` and built with `options` as keyword arguments."""

    kind: Literal["plugin"] = "plugin"
    path: str = Field(pattern=r"^[A-Za-z_][\w.]*:[A-Za-z_]\w*$")
    options: dict[str, JsonValue] = Field(default_factory=dict)
    covariates: tuple[str, ...] | None = Field(None, description="Those in its DataFrames; None is all.")


class ObjectPlugin(Plugin):
    """A forecaster object in this process. Its code has no version, so its results are never stored."""

    instance: Any = Field(exclude=True)


class Command(FrozenConfig):
    """A program that exchanges files. Relative paths start at the home."""

    kind: Literal["command"] = "command"
    command: Arguments
    fit: Arguments | None = None
    timeout: float = Field(3600, gt=0, le=1e6, description="Seconds, for one round or one fit.")
    depends_on: tuple[str, ...] = Field((), description="Further files and directories that it reads.")
    covariates: tuple[str, ...] | None = Field(None, description="Those in data.csv; None is all.")


class HubModel(FrozenConfig):
    """The ingested forecasts of one of a hub's models."""

    kind: Literal["hub_model"] = "hub_model"
    hub_model: str = Field(min_length=1)

    @property
    def source(self) -> str:
        return f"the hub's files of {self.hub_model}"


class ForecastFiles(FrozenConfig):
    """One model's files in the hubs' format. A relative path starts at the home."""

    kind: Literal["files"] = "files"
    files: str = Field(min_length=1)

    @property
    def source(self) -> str:
        return f"the files in {self.files}"


Replay = HubModel | ForecastFiles
