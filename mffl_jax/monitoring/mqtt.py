"""Publishes events and each camera's state to an MQTT broker, and makes them known to Home Assistant."""

import json
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion

from mffl_jax.errors import UserError
from mffl_jax.media import tls, urls
from mffl_jax.monitoring.events import Message
from mffl_jax.monitoring.receivers import TIMEOUT_SECONDS, DeliveryError, Receiver
from mffl_jax.monitoring.site import HEALTH, ReceiverSettings
from mffl_jax.monitoring.site_file import slug

_KEEPALIVE_SECONDS = 15
_UNKNOWN = "None"  # Home Assistant's word. A camera that cannot see must not read as "clear".


class Mqtt(Receiver):
    def __init__(self, settings: ReceiverSettings, cameras: Sequence[str]) -> None:
        """With no cameras, as for a trial, it leaves the retained state of a running watcher alone."""
        super().__init__(settings)
        address = urlsplit(urls.escaped(settings.address, settings.name))
        self._base, self._cameras = unquote(address.path).strip("/") or "mffl", cameras
        if set(self._base) & set("#+") or address.query or address.fragment:
            raise UserError(f"The topic of {settings.name}, after the host, may not hold #, + or ?.")
        self._health, self._alarmed = dict.fromkeys(cameras, "starting"), set[str]()
        self._connected, self._turn, self._problem = threading.Event(), threading.Lock(), "no connection"
        self._client = client = paho.Client(CallbackAPIVersion.VERSION2)
        client.on_connect, client.on_disconnect = self._on_connect, lambda *_: self._connected.clear()
        if address.username:
            client.username_pw_set(unquote(address.username), unquote(address.password or ""))
        if address.scheme == "mqtts":
            client.tls_set(tls.authorities(settings.certificate))
        if cameras:
            client.will_set(f"{self._base}/status", "offline", qos=1, retain=True)
        client.reconnect_delay_set(1, 4)
        port = address.port or (8883 if address.scheme == "mqtts" else 1883)
        client.connect_async(address.hostname or "", port, _KEEPALIVE_SECONDS)
        client.loop_start()

    def send(self, message: Message) -> None:
        if not self._connected.wait(TIMEOUT_SECONDS / 2):
            raise DeliveryError(self._problem)
        camera, kind = message["source"], message["event"]
        with self._turn:
            if camera in self._health and kind != "heartbeat":
                if kind == "alarm":
                    self._alarmed.add(camera)
                elif kind == "end":
                    self._alarmed.discard(camera)
                if kind in HEALTH or message.get("ended_by", "quiet") != "quiet":
                    # An alarm that ended for lack of input is not "clear" either.
                    self._health[camera] = kind if kind in HEALTH else "offline"
                self._publish_state(camera)
        sent = self._client.publish(f"{self._base}/events", json.dumps(message), qos=1)
        sent.wait_for_publish(TIMEOUT_SECONDS)
        if not sent.is_published():
            raise DeliveryError("the broker does not answer")

    def close(self) -> None:
        # A clean goodbye withdraws the last will.
        if self._cameras and self._connected.is_set():
            with suppress(RuntimeError):
                self._retain(f"{self._base}/status", "offline").wait_for_publish(1)
        self._client.disconnect()

    def _on_connect(self, client: Any, data: Any, flags: Any, reason: Any, properties: Any) -> None:
        if reason.is_failure:
            self._problem = f"the broker says: {reason}"
            return
        # All of it again, since a broker that restarted may have lost what it retained.
        with self._turn:
            for camera in self._cameras:
                self._announce(camera)
                self._publish_state(camera)
        if self._cameras:
            self._retain(f"{self._base}/status", "online")
        self._connected.set()

    def _publish_state(self, camera: str) -> None:
        health, topic = self._health[camera], f"{self._base}/{slug(camera)}"
        clear = "OFF" if health in ("online", "behind") else _UNKNOWN
        self._retain(f"{topic}/alarm", "ON" if camera in self._alarmed else clear)
        self._retain(f"{topic}/health", health)

    def _announce(self, camera: str) -> None:
        topic, identity = f"{self._base}/{slug(camera)}", f"{slug(self._base)}_{slug(camera)}"
        shared = {"availability_topic": f"{self._base}/status", "device": {"identifiers": [identity], "name": camera}}
        for component, part, details in (
            ("binary_sensor", "alarm", {"name": "Fire or smoke", "device_class": "smoke"}),
            ("sensor", "health", {"name": "Health", "entity_category": "diagnostic"}),
        ):
            config = {"unique_id": f"{identity}_{part}", "state_topic": f"{topic}/{part}", **details, **shared}
            self._retain(f"homeassistant/{component}/{identity}_{part}/config", json.dumps(config))

    def _retain(self, topic: str, payload: str) -> paho.MQTTMessageInfo:
        return self._client.publish(topic, payload, qos=1, retain=True)
