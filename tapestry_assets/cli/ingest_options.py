"""The options of `ingest` that override a refusal."""

from typing import Annotated

from typer import Option

AllowFuture = Annotated[
    bool, Option("--allow-future", help="Store releases, weeks and commits that are dated in the future.")
]
AllowScaleChange = Annotated[
    bool, Option("--allow-scale-change", help="Store a file whose scale contradicts the stored values.")
]
TrustCommitTimes = Annotated[
    bool,
    Option("--trust-commit-times", help="Use the commit times of a clone that looks rebased or squashed."),
]
IgnoreColumn = Annotated[
    list[str] | None, Option(help="A further column that is not a stratum. Repeat it for several.")
]
Timezone = Annotated[
    str | None, Option(help="The zone of release times that state none, such as UTC or America/Chicago.")
]
HubName = Annotated[
    str | None, Option(help="The built-in hub, such as flusight, of a clone that is not recognized.")
]
