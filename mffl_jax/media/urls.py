"""Makes a URL as a person types it, with a raw password, into one that FFmpeg splits in the right places."""

import re
from urllib.parse import quote

from mffl_jax.media.frames import MediaError

_HOST = re.compile(r"(\[[\w:.%]+\]|[\w.-]+)(:\d{0,5})?(?=[/?]|\Z)")
_USER = re.compile(r"[^/?#]*(:|\Z)")
_IN_QUERY = re.compile(r"/[^@]*[?&_][\w-]*=")
_SPLITS_A_URL = re.compile(r"[/?#@\[\]\s\x00-\x1f]|%(?![0-9A-Fa-f]{2})")


def escaped(url: str, name: str) -> str:
    """Escapes that are there already, such as %40, keep their meaning. Messages use `name`."""
    scheme, separator, rest = url.partition("://")
    if not separator:
        return url
    at = _end_of_credentials(rest, name)
    credentials, address = rest[: max(at, 0)], rest[at + 1 :]
    credentials = _SPLITS_A_URL.sub(lambda match: quote(match[0], safe=""), credentials)
    # Some cameras want their password in the query, where HTTP would drop a # and all that follows.
    if scheme.startswith("http"):
        address = address.replace("#", "%23")
    return f"{scheme}://{credentials}{'@' if at >= 0 else ''}{address}"


def _end_of_credentials(rest: str, name: str) -> int:
    """The place of the @ before the host, or -1. A wrong choice would send the password to another host."""
    places = [-1, *(match.start() for match in re.finditer("@", rest))]
    hosts = {at: host for at in places if (host := _HOST.match(rest, at + 1)) and _USER.match(rest[: max(at, 0)])}
    if not hosts:
        raise MediaError(f"{name} has no host in its URL.")
    first, *others = hosts
    # An @ in the value of a query's field is part of that value.
    others = [at for at in others if not _IN_QUERY.match(rest, hosts[first].end(), at)]
    if not others:
        return first
    addresses = [at for at in (first, *others) if re.search(r"[.\[]|^localhost$", hosts[at][1])]
    if len(addresses) == 1:
        return addresses[0]
    raise MediaError(
        f"{name}: it is unclear where the password ends. In a password write / as %2F and ? as %3F, "
        "and after the host write @ as %40."
    )
