"""Requests to the one address that the user gave.

`http.client` knows no proxies and follows no redirect, so nothing else is ever called.
"""

from __future__ import annotations

import base64
import http.client
import json
from collections.abc import Mapping
from contextlib import closing, suppress
from email.utils import mktime_tz, parsedate_tz
from typing import NamedTuple
from urllib.parse import SplitResult, unquote, urlsplit

from npuprof_nb.capture.shield import deferred_interrupt
from npuprof_nb.errors import CaptureError, OptionError

_CONNECTIONS: dict[str, type[http.client.HTTPConnection]] = {
    "http": http.client.HTTPConnection,
    "https": http.client.HTTPSConnection,
}
_LONGEST_CONNECT_S = 10
_LONGEST_REPLY_S = 86_400  # A socket takes no endless timeout.
_READ_BYTES = 1 << 16
_QUOTED_CHARACTERS = 300
# It does not show what was given, which may hold a password.
_BAD_ADDRESS = (
    "A server's address must have the form http://host:port or https://host:port, with at most a path after it. "
    "In a user name or password, write / ? # and @ as %2F %3F %23 and %40."
)


class UnreachableError(CaptureError):
    """A request never got to the server."""


class NoReplyError(CaptureError):
    """A request was sent, and the server may have acted on it, but no reply came."""


class Reply(NamedTuple):
    """A server's answer. `summary` has its status and the start of its text, and is safe to show.

    `date` is the time on the server's clock in seconds since 1970, if it sent that.
    """

    status: int
    summary: str
    date: float | None

    @property
    def is_ok(self) -> bool:
        """Whether the server did what was asked."""
        return http.client.OK <= self.status < http.client.MULTIPLE_CHOICES


class Address:
    """Where a server listens, and the credentials for it. As text it is the URL without them."""

    def __init__(self, url: str, api_key: str | None) -> None:
        parts = _checked_parts(url)
        self._connection_type = _CONNECTIONS[parts.scheme]
        self._host = parts.hostname or ""
        self._port = parts.port or self._connection_type.default_port
        self._path = parts.path.rstrip("/").removesuffix("/v1")  # OpenAI's clients are given the address with it.
        self._url = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{self._path}"
        self._authorization, self._secrets = _credentials(parts, api_key)

    def __str__(self) -> str:
        return self._url

    def post(self, route: str, timeout: float, body: Mapping[str, object] | None = None) -> Reply:
        """Send one request, and wait `timeout` seconds for its reply. Ctrl-C is held back until it is sent."""
        headers = {}
        payload = None
        if body is not None:
            headers["Content-Type"] = "application/json"
            payload = json.dumps(body).encode()
        if self._authorization:
            headers["Authorization"] = self._authorization
        connection = self._connection_type(self._host, self._port, timeout=min(timeout, _LONGEST_CONNECT_S))
        with closing(connection):
            try:
                with deferred_interrupt():
                    connection.request("POST", self._path + route, payload, headers)
            except OSError as error:
                raise UnreachableError(
                    f"{self} cannot be reached: {error.strerror or error}. Check the address, and that the server has "
                    "finished starting. No proxy is used."
                ) from None
            try:
                connection.sock.settimeout(min(timeout, _LONGEST_REPLY_S))
                response = connection.getresponse()
            except TimeoutError:
                raise NoReplyError(f"{self} did not answer {route} within {timeout:g} s. Raise timeout=.") from None
            except (OSError, http.client.HTTPException) as error:
                raise NoReplyError(
                    f"{self} gave no HTTP answer to {route}: {self._quoted(str(error))}. See the server's log."
                ) from None
            text = ""
            with response, suppress(OSError, http.client.HTTPException):  # The status is enough to go by.
                text = response.read(_READ_BYTES).decode(errors="replace")
        summary = f"{self} answered {route} with status {response.status}"
        if text.strip():
            summary += f": {self._quoted(text)}"
        return Reply(response.status, f"{summary}.", _seconds_of(response.getheader("Date", "")))

    def _quoted(self, text: str) -> str:
        """Return the start of a server's text on one line, with control characters escaped and credentials hidden."""
        for secret in self._secrets:
            text = text.replace(secret, "***")
        line = " ".join(text.split())
        if len(line) > _QUOTED_CHARACTERS:
            line = f"{line[:_QUOTED_CHARACTERS]}..."
        return repr(line)


def _seconds_of(date: str) -> float | None:
    with suppress(ValueError, OverflowError):
        if parts := parsedate_tz(date):
            return mktime_tz(parts)
    return None


def _checked_parts(url: str) -> SplitResult:
    """Return the parts of a URL, or raise OptionError if it leaves any doubt about where a request would go."""
    url = url.strip()
    try:
        parts = urlsplit(url)
        port = parts.port
        host = (parts.hostname or "").encode("idna").decode()
    except ValueError:
        raise OptionError(_BAD_ADDRESS) from None
    is_complete = parts.scheme in _CONNECTIONS and host and port != 0
    # A password with one of / ? # in it makes the user's name pass for the host.
    has_leftovers = parts.query or parts.fragment or "@" in parts.path
    if not is_complete or has_leftovers or not url.isprintable() or not _is_token(host + parts.path):
        raise OptionError(_BAD_ADDRESS)
    return parts


def _credentials(parts: SplitResult, api_key: str | None) -> tuple[str | None, list[str]]:
    """Return the value of the Authorization header, and the texts that must never be shown, longest first."""
    if api_key is not None:
        if not isinstance(api_key, str) or not _is_token(api_key):
            raise OptionError("api_key must be a text of ASCII characters, without spaces or line breaks.")
        if parts.username or parts.password:
            raise OptionError("Give either api_key= or a user and password in the address, since both use one header.")
        return f"Bearer {api_key}", [api_key]
    if not (parts.username or parts.password):
        return None, []
    pair = f"{unquote(parts.username or '')}:{unquote(parts.password or '')}"
    encoded = base64.b64encode(pair.encode()).decode()
    return f"Basic {encoded}", [encoded, pair, unquote(parts.password or parts.username or "")]


def _is_token(text: str) -> bool:
    return bool(text) and text.isascii() and text.isprintable() and " " not in text
