"""Fetches an HLS playlist's parts for FFmpeg, which would not apply our TLS settings to them."""

import io
import re
from urllib.parse import urljoin

import requests
from cryptography.hazmat.primitives import padding
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from mffl_jax.media.frames import MediaError
from mffl_jax.media.web import Client

OPTIONS = {"http_persistent": "0", "http_multiple": "0"}  # both need FFmpeg's own connections
_LINK = re.compile(r'^[^#\s].*?(?=\s*$)|(?<=URI=")[^"]+', re.MULTILINE)


class Fetcher:
    """PyAV's `io_open`. `tls` is the options that FFmpeg was given for `url`."""

    def __init__(self, url: str, name: str, tls: dict[str, str], timeout: float) -> None:
        self._name, self._client, self._fetched = name, Client(url, name, tls, timeout), False

    def close(self) -> None:
        self._client.close()

    def __call__(self, url: str, flags: int, options: dict[str, str]) -> io.BytesIO:
        address = url.removeprefix("crypto+")
        start, end = int(options.get("offset", 0)), int(options.get("end_offset", 0))
        try:
            with self._client.get(address, {"Range": f"bytes={start}-{end - 1}"} if end else {}) as response:
                if not response.ok and self._fetched:
                    return io.BytesIO()  # a segment that has expired, which FFmpeg skips
                if not response.ok:
                    raise MediaError(f"{self._name} cannot be opened (the server answers {response.status_code}).")
                data = self._client.body(response)
        # Not their texts, which have the whole URL.
        except requests.exceptions.SSLError:
            raise MediaError(f"{self._name} lists video on a server whose certificate is not trusted.") from None
        except requests.RequestException as error:
            raise MediaError(f"{self._name} stopped sending ({type(error).__name__}).") from None
        self._fetched = True
        if end and response.status_code != 206:
            data = data[start:end]
        if address != url:
            data = self._decrypted(data, options)
        elif response.history and data.startswith(b"#EXTM3U"):
            # FFmpeg does not learn of the redirection, and would look for the parts beside the first address.
            data = _LINK.sub(lambda link: urljoin(response.url, link[0]), data.decode(errors="replace")).encode()
        return io.BytesIO(data)

    def _decrypted(self, data: bytes, options: dict[str, str]) -> bytes:
        key, vector = bytes.fromhex(options["key"]), bytes.fromhex(options["iv"])
        cipher, unpadder = Cipher(algorithms.AES(key), modes.CBC(vector)).decryptor(), padding.PKCS7(128).unpadder()
        try:
            return unpadder.update(cipher.update(data) + cipher.finalize()) + unpadder.finalize()
        except ValueError:
            raise MediaError(f"{self._name} lists a segment that its key does not decrypt.") from None
