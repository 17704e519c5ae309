"""Events as they are printed and sent."""

import time
from datetime import UTC, datetime
from typing import Any

from mffl_jax.detection.alarms import event_id

Message = dict[str, Any]


def notice(kind: str, source: str, **details: object) -> Message:
    now = time.time_ns()
    return {"event": kind, "id": event_id(source, kind, now), "source": source, "time": date(now / 1e9), **details}


def ending(alarm: Message) -> Message:
    """The end of an alarm that nothing is watching any more."""
    return alarm | notice("end", alarm["source"], ended_by="no input")


def trial_alarm() -> Message:
    alarm = notice("alarm", "test", test=True)
    details = {"class": "fire", "peak": 1.0, **dict.fromkeys(("box", "snapshot", "clip"))}
    return alarm | {"alarm_id": alarm["id"], **dict.fromkeys(("start", "end", "raised"), alarm["time"]), **details}


def date(seconds: float | None) -> str:
    return datetime.fromtimestamp(seconds or 0, UTC).isoformat(timespec="milliseconds")
