"""The base class of all recipe settings."""

from hashlib import sha256

from pydantic import BaseModel, ConfigDict


class FrozenConfig(BaseModel):
    """Immutable, validated settings. Equal settings share cached fits."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @property
    def digest(self) -> str:
        return sha256(self.model_dump_json().encode()).hexdigest()[:16]
