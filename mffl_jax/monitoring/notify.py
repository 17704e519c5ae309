"""Opens a site's receivers, and tries them out."""

from collections.abc import Iterator, Sequence
from contextlib import closing

from mffl_jax.monitoring.events import ending, trial_alarm
from mffl_jax.monitoring.mqtt import Mqtt
from mffl_jax.monitoring.receivers import Apprise, Receiver, Webhook, reason_for
from mffl_jax.monitoring.site import ReceiverSettings, Site


def open_receiver(settings: ReceiverSettings, cameras: Sequence[str]) -> Receiver:
    if settings.kind == "mqtt":
        return Mqtt(settings, cameras)
    return Webhook(settings) if settings.kind == "webhook" else Apprise(settings)


def send_trial(site: Site) -> Iterator[tuple[str, str]]:
    """Each receiver's name, and why it did not get a trial alarm, if it did not. Nothing is left waiting."""
    alarm = trial_alarm()
    for settings in site.receivers:
        with closing(open_receiver(settings, ())) as receiver:
            problem = ""
            try:
                receiver.send(alarm)
                # What the alarm switched on is switched off again. A person needs no second message.
                if "end" in settings.events and settings.kind != "apprise":
                    receiver.send(ending(alarm))
            except Exception as error:
                problem = reason_for(error)
        yield settings.name, problem
