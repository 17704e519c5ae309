"""Reads a site file. Every mistake is refused with its line, and no message shows a secret."""

import dataclasses
import difflib
import hashlib
import math
import os
import re
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

from mffl_jax.errors import UserError
from mffl_jax.labels.text import read_lines
from mffl_jax.monitoring.site import EVENTS, CameraSettings, ReceiverSettings, Site

_SCHEMES = {"url": "rtsps?|https?", "webhook": "https?", "mqtt": "mqtts?", "apprise": r"[a-z0-9]+"}
_KINDS = ("webhook", "mqtt", "apprise")
# People want to hear of trouble, not that all is well every minute.
_FOR_PEOPLE = tuple(event for event in EVENTS if event not in ("online", "heartbeat"))
_LEAST_SECONDS = 0.1


def _number(value: Any, low: float, high: float = math.inf) -> bool:
    return type(value) in (int, float) and low <= value <= high and math.isfinite(value)


def _is_box(box: Any) -> bool:
    numbers = isinstance(box, list) and len(box) == 4 and all(_number(side, 0, 1) for side in box)
    return numbers and box[0] < box[2] and box[1] < box[3]


Rule = tuple[Callable[[Any], bool], str]
_TEXT: Rule = (lambda value: isinstance(value, str) and bool(value.strip()), "text in quotes")
_SECONDS: Rule = (lambda value: _number(value, _LEAST_SECONDS), f"a number of seconds, from {_LEAST_SECONDS}")
_TABLES: Rule = (lambda value: isinstance(value, list) and all(isinstance(v, dict) for v in value), "written [[so]]")
_RULES: dict[str, dict[str, Rule]] = {
    "": {
        **dict.fromkeys(("name", "state", "evidence"), _TEXT),
        **dict.fromkeys(("camera", "notify"), _TABLES),
        "heartbeat": _SECONDS,
        "evidence_mb": (lambda value: _number(value, 0), "a number of megabytes"),
    },
    "camera": {
        **dict.fromkeys(("name", "url", "folder", "model", "prompts", "certificate"), _TEXT),
        **dict.fromkeys(("every", "timeout", "frozen_after"), _SECONDS),
        "tiles": (lambda value: type(value) is int and 0 <= value <= 6, "a whole number from 0 to 6"),
        "persistence": (lambda value: type(value) is int and 1 <= value <= 1000, "a whole number from 1"),
        "threshold": (lambda value: _number(value, 0, 1) and 0 < value < 1, "a number between 0 and 1"),
        "transport": (lambda value: value in ("tcp", "udp"), '"tcp" or "udp"'),
        "ignore": (
            lambda value: isinstance(value, list) and all(map(_is_box, value)),
            "a list of [left, top, right, bottom] from 0 to 1, such as [[0.8, 0, 1, 0.25]]",
        ),
    },
    "notify": {
        **dict.fromkeys((*_KINDS, "certificate"), _TEXT),
        "events": (
            lambda value: isinstance(value, list) and bool(value) and all(event in EVENTS for event in value),
            f"a list of some of {', '.join(EVENTS)}",
        ),
    },
}


def read_site(path: Path, defaults: CameraSettings) -> Site:
    """`defaults` holds what a camera's table leaves out."""
    file = _File(path)
    top = file.values("", 0, file.content)
    cameras = [_camera(file, index, table, defaults) for index, table in enumerate(top.pop("camera", []))]
    if not cameras:
        raise UserError(f"{path} names no camera. Add a [[camera]] table with a name and a url.")
    for index, camera in enumerate(cameras):
        if slug(camera.name) in [slug(other.name) for other in cameras[:index]]:
            raise file.error("camera", index, "name", f"another camera is named {camera.name!r}, or nearly so")
    receivers: list[ReceiverSettings] = []
    for index, table in enumerate(top.pop("notify", [])):
        values = file.values("notify", index, table)
        kind = file.one_of("notify", index, _KINDS, values)
        name = f"{kind} {1 + sum(other.kind == kind for other in receivers)}"
        events = values.get("events", _FOR_PEOPLE if kind == "apprise" else EVENTS)
        receivers.append(ReceiverSettings(name, kind, values[kind], events, values.get("certificate")))
    home = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser() / "mffl-jax"
    state = top.pop("state", home / f"{path.stem}-{hashlib.sha256(bytes(path.resolve())).hexdigest()[:8]}")
    site = Site(path.stem, tuple(cameras), tuple(receivers), state, state / "evidence", evidence_mb=1000)
    return dataclasses.replace(site, **top)


def slug(name: str) -> str:
    """A name as MQTT topics and file names can hold it. Letters that they cannot hold still tell names apart."""
    plain = re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")
    return plain if plain and name.isascii() else f"{plain}_{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def _camera(file: _File, index: int, table: Mapping[str, Any], defaults: CameraSettings) -> CameraSettings:
    values = file.values("camera", index, table)
    file.one_of("camera", index, ("name",), values)
    file.one_of("camera", index, ("url", "folder"), values)
    if "prompts" in values:
        file.one_of("camera", index, ("model", "prompts"), values)
        values |= {"prompts": str(values["prompts"]), "model": None}
    return dataclasses.replace(defaults, **values)


class _File:
    def __init__(self, path: Path) -> None:
        self._path, self._lines = path, [line.rstrip("\r\n") for line in read_lines(path)]
        try:
            self.content = tomllib.loads("\n".join(self._lines))
        except ValueError as error:
            raise UserError(f"{path} is not TOML: {error}") from None

    def error(self, section: str, index: int, key: str, problem: str) -> UserError:
        """TOML's reader keeps no places, so the line is found again."""
        starts = [n for n, line in enumerate(self._lines) if re.match(rf"\s*\[\[\s*{section}\s*]]", line)]
        start = starts[index] if section and index < len(starts) else 0
        pattern = rf"""\s*(\[+\s*)?["']?{re.escape(key)}["']?\s*[=.\]]"""
        line = next((n for n in range(start, len(self._lines)) if key and re.match(pattern, self._lines[n])), start)
        return UserError(f"{self._path}:{line + 1}: {f'{section} {index + 1}: ' if section else ''}{problem}.")

    def one_of(self, section: str, index: int, keys: tuple[str, ...], values: Mapping[str, Any]) -> str:
        given = [key for key in keys if key in values]
        if len(given) != 1:
            wanted = f"exactly one of {', '.join(keys)}" if len(keys) > 1 else f"a {keys[0]}"
            raise self.error(section, index, given[-1] if given else "", f"it needs {wanted}")
        return given[0]

    def values(self, section: str, index: int, table: Mapping[str, Any]) -> dict[str, Any]:
        rules, values = _RULES[section], {}
        for key, value in table.items():
            try:
                if key not in rules:
                    guesses = difflib.get_close_matches(key.lower(), rules, n=1)
                    hint = f"Did you mean {guesses[0]}" if guesses else f"The keys here are {', '.join(rules)}"
                    raise ValueError(f"there is no key {key!r}. {hint}")
                if not rules[key][0](value):
                    raise ValueError(f"{key} must be {rules[key][1]}")
                values[key] = self._converted(key, value)
            except ValueError as error:
                raise self.error(section, index, key, str(error)) from None
        return values

    def _converted(self, key: str, value: Any) -> Any:
        if key in ("ignore", "events"):
            return tuple(tuple(item) if isinstance(item, list) else item for item in value)
        if not isinstance(value, str) or key == "transport":
            return value
        if key == "name":
            return value  # it is printed, and so takes nothing from the environment
        text = _with_secrets(value)
        if key in _SCHEMES:
            if not re.match(rf"({_SCHEMES[key]})://\S", text):
                schemes = _SCHEMES[key].replace("s?", "(s)").replace("|", " or ") if key != "apprise" else "a service's"
                raise ValueError(f"{key} must be an address that begins with {schemes}://")
            return text
        path = self._path.parent / Path(text).expanduser()
        if key == "model" and not path.exists() and text == "lookout":
            return Path(text)
        if key not in ("state", "evidence") and not (path.is_dir() if key in ("folder", "model") else path.is_file()):
            raise ValueError(f"there is no {'folder' if key in ('folder', 'model') else 'file'} {value}")
        return path


def _with_secrets(text: str) -> str:
    def secret(match: re.Match[str]) -> str:
        if not (value := os.environ.get(match[1])):
            raise ValueError(f"the environment variable {match[1]} is not set")
        before, after = text[: match.start()], text[match.end() :]
        # In a login or a query, it is a password as typed, whatever it holds.
        return quote(value, safe="") if "://" in before and ("@" in after or "?" in before) else value

    return re.sub(r"\$\{([^}]*)\}", secret, text)
