"""The file in which events wait for their receivers."""

import json
import logging
import sqlite3
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import filelock

from mffl_jax.errors import UserError
from mffl_jax.monitoring.events import Message

_log = logging.getLogger(__name__)
FORMAT_VERSION = 1
OPEN_ALARMS = ""  # stored like a receiver's events, until each alarm ends
_DELETE = "DELETE FROM waiting WHERE receiver = ? AND key = ?"


class Store:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._path, self._turn, self._claim = (
            folder / "outbox.sqlite",
            threading.Lock(),
            filelock.FileLock(folder / "lock"),
        )
        try:
            self._claim.acquire(timeout=0)
        except filelock.Timeout:
            raise UserError(f"Another `mffl watch` uses {folder}. Stop it, or give this site another state.") from None
        try:
            self._database = sqlite3.connect(self._path, check_same_thread=False)
            if self._database.execute("PRAGMA user_version").fetchone()[0] > FORMAT_VERSION:
                raise UserError(f"{self._path} has a format that needs a newer mffl-jax.")
            self._database.executescript(
                "CREATE TABLE IF NOT EXISTS waiting (receiver, key, message, UNIQUE (receiver, key));"
                f"PRAGMA user_version = {FORMAT_VERSION}"
            )
        except sqlite3.Error as error:
            raise UserError(
                f"{self._path} cannot be used ({error}). Move it away to start with no waiting events."
            ) from None

    def waiting(self, receiver: str) -> list[Message]:
        with self._turn:
            rows = self._database.execute("SELECT message FROM waiting WHERE receiver = ? ORDER BY rowid", [receiver])
            return [json.loads(text) for (text,) in rows]

    def add(self, message: Message, receivers: Sequence[str]) -> None:
        insert, text = "INSERT OR REPLACE INTO waiting VALUES (?, ?, ?)", json.dumps(message)
        changes: list[tuple[str, Sequence[Any]]] = [(insert, (name, message["id"], text)) for name in receivers]
        if message["event"] == "alarm":
            changes.append((insert, (OPEN_ALARMS, message["alarm_id"], text)))
        elif message["event"] == "end":
            changes.append((_DELETE, (OPEN_ALARMS, message["alarm_id"])))
        self._change(changes)

    def remove(self, receiver: str, message: Message) -> None:
        self._change([(_DELETE, (receiver, message["id"]))])

    def close(self) -> None:
        with self._turn:
            self._database.close()
        self._claim.release()

    def _change(self, changes: Sequence[tuple[str, Sequence[Any]]]) -> None:
        try:
            with self._turn, self._database:
                for statement, values in changes:
                    self._database.execute(statement, values)
        except sqlite3.Error as error:
            # A full disk must not silence an alarm, and the couriers have it in memory.
            _log.error("Could not write %s: %s.", self._path, error)
