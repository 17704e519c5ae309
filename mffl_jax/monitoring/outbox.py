"""Events wait here, on disk, until each receiver has taken them. They arrive in order, at least once."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path

from mffl_jax.monitoring.event_store import OPEN_ALARMS, Store
from mffl_jax.monitoring.events import Message, ending
from mffl_jax.monitoring.receivers import Receiver, reason_for

_log = logging.getLogger(__name__)
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 0.5, 5.0


class Outbox:
    def __init__(self, folder: Path, open_receivers: Callable[[], Sequence[Receiver]]) -> None:
        """The receivers open once the folder is ours, so that a second watcher disturbs no retained state."""
        self._store = Store(folder)
        self._couriers = [_Courier(receiver, self._store) for receiver in open_receivers()]

    def alarms_left_open(self) -> list[Message]:
        """An end for each alarm that was on when the last process was killed."""
        return [ending(alarm) for alarm in self._store.waiting(OPEN_ALARMS)]

    def post(self, message: Message) -> None:
        takers = [courier for courier in self._couriers if message["event"] in courier.receiver.settings.events]
        if message["event"] == "heartbeat":
            # A late one would say nothing, so it is neither stored nor queued behind others.
            takers = [courier for courier in takers if not courier.queue]
        else:
            self._store.add(message, [courier.receiver.settings.name for courier in takers])
        for courier in takers:
            courier.add(message)

    def close(self, seconds: float) -> None:
        """What is not delivered by then stays on disk."""
        deadline = time.monotonic() + seconds
        while any(courier.queue for courier in self._couriers) and time.monotonic() < deadline:
            time.sleep(0.02)
        for courier in self._couriers:
            courier.stop()
        self._store.close()


class _Courier:
    """A thread for each receiver, so that a slow one delays neither detection nor the others."""

    def __init__(self, receiver: Receiver, store: Store) -> None:
        self.receiver, self._store, self._stopped = receiver, store, threading.Event()
        self.queue = deque(store.waiting(receiver.settings.name))
        self._pending = threading.Semaphore(len(self.queue))
        threading.Thread(target=self._deliver, daemon=True).start()

    def add(self, message: Message) -> None:
        self.queue.append(message)
        self._pending.release()

    def stop(self) -> None:
        self._stopped.set()
        self._pending.release()
        if count := sum(message["event"] != "heartbeat" for message in self.queue.copy()):
            _log.warning("%d events for %s wait on disk for the next start.", count, self.receiver.settings.name)
        self.receiver.close()

    def _deliver(self) -> None:
        name, pause = self.receiver.settings.name, 0.0
        while self._pending.acquire() and not self._stopped.wait(pause):
            message = self.queue[0]
            try:
                self.receiver.send(message)
            except Exception as error:
                if not pause:
                    _log.warning("%s cannot be reached (%s). Its events wait.", name, reason_for(error))
                pause = min(max(2 * pause, _FIRST_RETRY_SECONDS), _LONGEST_RETRY_SECONDS)
                if message["event"] == "heartbeat":
                    self.queue.popleft()
                else:
                    self._pending.release()
                continue
            if pause:
                _log.info("%s is back.", name)
            pause = 0.0
            self._store.remove(name, message)
            self.queue.popleft()
