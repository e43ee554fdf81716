"""HTTP GET with retries and exponential backoff. Tokens are redacted from error messages."""

import json
import time
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import httpx
from tenacity import RetryCallState, Retrying, retry_if_exception_type, stop_after_attempt

from tapestry_assets.sources.clones import URL_CREDENTIALS
from tapestry_assets.sources.live.settings import LiveSettings
from tapestry_assets.sources.table_files import check_size
from tapestry_models.errors import TapestryError

MAX_DELAY_S = 120
TOTAL_TIMEOUT_FACTOR = 10  # Total time limit of a response, as a multiple of the read timeout.


class TransientError(Exception):
    """A transient failure. `retry_after_s` is the delay that the server requested."""

    def __init__(self, cause: str, retry_after_s: float = 0) -> None:
        super().__init__(cause)
        self.retry_after_s = retry_after_s


def fetch_url[Parsed](
    settings: LiveSettings,
    url: str,
    parameters: Mapping[str, str],
    headers: Mapping[str, str],
    parse: Callable[[bytes], Parsed],
    before_request: Callable[[], None] = lambda: None,
) -> tuple[Parsed, httpx.Headers]:
    """Return the parsed body and the headers. Redirects are not followed, as they would leak the token."""
    public_url = URL_CREDENTIALS.sub("", url)

    def compute_delay(state: RetryCallState) -> float:
        retry_after_s = getattr(state.outcome and state.outcome.exception(), "retry_after_s", 0)
        return min(max(retry_after_s, settings.backoff_s * 2 ** (state.attempt_number - 1)), MAX_DELAY_S)

    def run_attempt() -> tuple[Parsed, httpx.Headers]:
        before_request()
        content, response = _send_request(settings, url, parameters, headers)
        status = f"HTTP {response.status_code}"
        if response.status_code == 429 or response.is_server_error:
            header = response.headers.get("Retry-After", "")
            raise TransientError(status, int(header) if header.isdecimal() else 0)
        if response.status_code != 200:
            body = _redact_and_quote(settings, content.decode(errors="replace"))
            raise TapestryError(f"GET {public_url} returned {status}: {body}")
        return parse(content), response.headers

    retrying = Retrying(
        stop=stop_after_attempt(settings.attempts),
        wait=compute_delay,
        retry=retry_if_exception_type(TransientError),
        reraise=True,
    )
    try:
        return retrying(run_attempt)
    except TransientError as error:
        raise TapestryError(f"GET {public_url} failed after {settings.attempts} attempts: {error}.") from None


def parse_json(content: bytes) -> Any:
    try:
        return json.loads(content)
    except ValueError, RecursionError:
        raise TransientError("truncated or invalid JSON") from None


def check_csv_complete(content: bytes) -> bytes:
    if not content.endswith(b"\n"):
        raise TransientError("empty or truncated CSV")
    return content


def _redact_and_quote(settings: LiveSettings, text: str) -> str:
    """Redact tokens from `text`, then truncate and quote it."""
    for secret in (settings.cdc_token, settings.delphi_key):
        if token := secret.get_secret_value().strip():
            text = text.replace(token, "***")
    return repr(" ".join(text.split())[:300])


def _send_request(
    settings: LiveSettings, url: str, parameters: Mapping[str, str], headers: Mapping[str, str]
) -> tuple[bytes, httpx.Response]:
    sent_headers = {name: value.strip() for name, value in headers.items() if value.strip()}
    if not all(value.isascii() and value.isprintable() for value in sent_headers.values()):
        raise TapestryError("the token contains invalid characters; expected printable ASCII.")
    content, deadline = bytearray(), time.monotonic() + TOTAL_TIMEOUT_FACTOR * settings.timeout_s
    try:
        with httpx.stream(
            "GET",
            url,
            params=dict(parameters),
            headers=sent_headers,
            timeout=settings.timeout_s,
            verify=_get_ssl_context(),
        ) as response:
            for chunk in response.iter_bytes():
                content += chunk
                check_size("the response", len(content))
                if time.monotonic() > deadline:
                    raise TransientError(
                        f"response incomplete after {TOTAL_TIMEOUT_FACTOR * settings.timeout_s:g} s"
                    )
    except httpx.InvalidURL, httpx.UnsupportedProtocol:
        raise TapestryError("the base URL is invalid; expected an http or https URL.") from None
    except httpx.RequestError as error:
        raise TransientError(f"{type(error).__name__} {_redact_and_quote(settings, str(error))}") from None
    return bytes(content), response


_get_ssl_context = cache(httpx.create_ssl_context)  # Loading certificates is slow.
