"""Fetches from a camera's web server, with its login and its certificate."""

import math
import time
from typing import Any
from urllib.parse import urlsplit

import requests
from requests.adapters import DEFAULT_POOLSIZE, HTTPAdapter
from requests.auth import HTTPDigestAuth
from requests.utils import get_auth_from_url, urldefragauth

from mffl_jax.media.frames import MediaError
from mffl_jax.media.tls import new_context

_MOST_BYTES = 2**28


def new_session() -> requests.Session:
    session = requests.Session()
    session.mount("https://", _adapter())
    return session


def _adapter(**options: Any) -> HTTPAdapter:
    adapter, context = HTTPAdapter(), new_context()
    context.hostname_checks_common_name = False  # as in the context that requests would make
    adapter.init_poolmanager(DEFAULT_POOLSIZE, DEFAULT_POOLSIZE, ssl_context=context, **options)
    return adapter


class Client:
    """`tls` is the options that FFmpeg would be given for `url`. Messages use `name`."""

    def __init__(self, url: str, name: str, tls: dict[str, str], timeout: float) -> None:
        self._name, self._session = name, new_session()
        self._settings: dict[str, Any] = {"timeout": timeout, "verify": tls["ca_file"], "stream": True}
        if "verifyhost" in tls:
            adapter = _adapter(assert_hostname=False)  # it showed the very certificate that we hold
            host = urlsplit(requests.Request("GET", url).prepare().url or url).netloc.rpartition("@")[2]
            self._session.mount(f"https://{host}/", adapter)

    def close(self) -> None:
        self._session.close()

    def get(self, url: str, headers: dict[str, str] | None = None) -> requests.Response:
        """The password is sent only once it is asked for: basic login would reveal a digest camera's."""
        login, address = get_auth_from_url(url), urldefragauth(url)
        response = self._session.get(address, headers=headers, **self._settings)
        if response.status_code != 401 or not any(login):
            return response
        response.close()
        digest = "digest" in response.headers.get("WWW-Authenticate", "").lower()
        auth: Any = HTTPDigestAuth(*login) if digest else tuple(part.encode() for part in login)
        return self._session.get(address, headers=headers, auth=auth, **self._settings)

    def body(self, response: requests.Response, seconds: float = math.inf) -> bytes:
        body, deadline = bytearray(), time.monotonic() + seconds
        for part in response.iter_content(2**16):
            body += part
            if len(body) > _MOST_BYTES or time.monotonic() > deadline:
                raise MediaError(f"{self._name} sends a file that is over {_MOST_BYTES >> 20} MiB, or does not end.")
        return bytes(body)
