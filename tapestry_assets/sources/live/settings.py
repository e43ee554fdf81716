"""URLs, credentials, timeouts and retry settings of the live sources."""

from pydantic import Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from tapestry_models.errors import TapestryError


class LiveSettings(BaseSettings):
    """Each field is read from an environment variable such as `TAPESTRY_CDC_URL`."""

    model_config = SettingsConfigDict(env_prefix="TAPESTRY_", env_ignore_empty=True)

    flusight_url: str = "https://github.com/cdcepi/FluSight-forecast-hub.git"
    covid_url: str = "https://github.com/CDCgov/covid19-forecast-hub.git"
    rsv_url: str = "https://github.com/CDCgov/rsv-forecast-hub.git"
    cdc_url: str = "https://data.cdc.gov"
    delphi_v5_url: str = "https://delphi.cmu.edu/epidata/v5/"
    cdc_token: SecretStr = SecretStr("")
    delphi_key: SecretStr = Field(default=SecretStr(""), validation_alias="DELPHI_EPIDATA_KEY")
    timeout_s: float = Field(default=120, gt=0, le=3600)
    attempts: int = Field(default=5, ge=1, le=20)
    backoff_s: float = Field(default=2, ge=0, le=600)
    page_rows: int = Field(default=50_000, ge=1, le=50_000)


def read_settings() -> LiveSettings:
    try:
        return LiveSettings()
    except ValidationError as error:
        first_error = error.errors()[0]
        raise TapestryError(f"TAPESTRY_{str(first_error['loc'][0]).upper()}: {first_error['msg']}.") from None
