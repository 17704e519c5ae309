"""Hands one event to a webhook, or to a person through Apprise."""

import json
import logging
from pathlib import Path

from mffl_jax.errors import UserError
from mffl_jax.media import tls, web
from mffl_jax.monitoring.events import Message
from mffl_jax.monitoring.site import ReceiverSettings

_log = logging.getLogger(__name__)
TIMEOUT_SECONDS = 10.0
_REFUSALS = (400, 413, 415, 422)  # of this one event, and so no use trying again


class DeliveryError(Exception):
    """Its text is free of secrets."""


def reason_for(error: Exception) -> str:
    """Other errors' texts may hold the address."""
    return str(error) if isinstance(error, DeliveryError) else type(error).__name__


class Receiver:
    def __init__(self, settings: ReceiverSettings) -> None:
        self.settings = settings
        if settings.certificate:
            tls.read_certificates(settings.certificate)

    def send(self, message: Message) -> None:
        """Returns only once the receiver has it."""
        raise NotImplementedError

    def close(self) -> None:
        pass


class Webhook(Receiver):
    def send(self, message: Message) -> None:
        # A redirection would turn the POST into a GET, and its answer would pass for a delivery.
        with (
            web.new_session() as session,
            session.post(
                self.settings.address,
                data=json.dumps(message),
                headers={"Content-Type": "application/json"},
                timeout=TIMEOUT_SECONDS,
                verify=tls.authorities(self.settings.certificate),
                allow_redirects=False,
                stream=True,
            ) as response,
        ):
            status = response.status_code
        if status in _REFUSALS and message["event"] != "alarm":
            # A receiver that wants only alarms must not have them wait behind something else.
            _log.warning("%s refused an event of the kind %s (%d).", self.settings.name, message["event"], status)
        elif not 200 <= status < 300:
            raise DeliveryError(f"it answers {status}")


class Apprise(Receiver):
    def __init__(self, settings: ReceiverSettings) -> None:
        super().__init__(settings)
        try:
            import apprise
        except ImportError:
            raise UserError(f"{settings.name} needs Apprise. Install this package with the extra [notify].") from None
        logging.getLogger("apprise").disabled = True  # its messages hold the address
        self._service, self._plain_text = apprise.Apprise(), apprise.NotifyFormat.TEXT
        if not self._service.add(settings.address):
            raise UserError(f"Apprise does not understand the address of {settings.name}.")

    def send(self, message: Message) -> None:
        picture = message.get("snapshot") if message["event"] == "alarm" else None
        attached = picture if picture and Path(picture).is_file() and self._service[0].attachment_support else None
        title, body = wording(message)
        if not self._service.notify(body, title, body_format=self._plain_text, attach=attached):
            raise DeliveryError("the service did not take it")


def wording(message: Message) -> tuple[str, str]:
    """A title and a text, for a person."""
    camera, when = message["source"], message["time"][:19].replace("T", " ") + " UTC"
    if message.get("test"):
        return "Trial alarm", f"This is a test, sent at {when}. There is no fire."
    match message["event"]:
        case "alarm":
            return (
                f"{message['class'].upper()} at {camera}",
                f"Raised at {when}, with a score of {message['peak']:.0%}.",
            )
        case "end" if message["ended_by"] == "quiet":
            return f"The alarm at {camera} is over", f"The scene has been quiet since {when}."
        case "end":
            return f"Lost sight of the alarm at {camera}", f"At {when}. It may still be burning."
        case "heartbeat":
            return f"{camera} is being watched", when
        case kind:
            return f"{camera} is {kind}", f"Since {when}. {message.get('reason', '')}".strip()
