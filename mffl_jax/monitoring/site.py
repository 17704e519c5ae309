"""A site: its cameras, each with its own settings, and the receivers of their events."""

from dataclasses import dataclass
from pathlib import Path

from mffl_jax.labels.boxes import Box

HEALTH = ("online", "offline", "unseen", "frozen", "behind")
EVENTS = ("alarm", "end", *HEALTH, "heartbeat")


@dataclass(frozen=True)
class CameraSettings:
    name: str
    url: str = ""  # a stream or a snapshot address
    folder: Path | None = None  # or where the camera uploads stills
    every: float | None = None  # seconds between looks
    model: Path | None = None
    prompts: str = "default"
    trust_code: bool = False
    tiles: int = 1
    ignore: tuple[Box, ...] = ()
    threshold: float = 0.5
    persistence: int = 2
    timeout: float = 10.0
    frozen_after: float = 30.0
    certificate: Path | None = None
    transport: str = "tcp"

    def __repr__(self) -> str:
        return f"CameraSettings({self.name!r})"  # the URL may hold a password

    @property
    def period(self) -> float:
        """The seconds that are expected from one look to the next."""
        return self.every or (60.0 if self.folder else 2.0)


@dataclass(frozen=True)
class ReceiverSettings:
    name: str  # such as "webhook 1": the address is a secret, and the name outlasts a corrected one
    kind: str
    address: str
    events: tuple[str, ...]
    certificate: Path | None = None

    def __repr__(self) -> str:
        return f"ReceiverSettings({self.name!r})"


@dataclass(frozen=True)
class Site:
    name: str
    cameras: tuple[CameraSettings, ...]
    receivers: tuple[ReceiverSettings, ...] = ()
    state: Path | None = None  # where events wait; None keeps nothing, and sends no heartbeat
    evidence: Path | None = None
    evidence_mb: float | None = None  # None: snapshots alone, and none is ever deleted
    heartbeat: float = 60.0
