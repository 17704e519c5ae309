"""`mffl watch` against real servers on loopback."""

import itertools
import json
import threading
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
from paho.mqtt import client as paho

from mffl_jax.detection.detector import Detector
from mffl_jax.detection.results import Result
from mffl_jax.media.reading import read_frames
from mffl_jax.monitoring import watcher
from mffl_jax.monitoring.evidence import Evidence
from mffl_jax.monitoring.site import CameraSettings, Site
from mffl_jax.monitoring.watch import next_in_turn, watch
from tests.colour_model import RED, scene
from tests.servers import PASSWORD, Watching, Web, broker, free_port, live, needs, rtsp_camera, wait_for
from tests.support import picture, save_image


@pytest.fixture
def web():
    with Web() as server:
        yield server


def test_several_cameras_at_once_with_dead_and_stalled_ones_offline_and_no_password_shown(tmp_path, web, model):
    stalled = threading.Event()
    web.pictures = {"/fire": lambda: live(RED), "/calm": live, "/stalls": lambda: None if stalled.is_set() else live()}
    urls = [f"http://me:{PASSWORD}@{web.address}/fire", f"http://{web.address}/stalls?pwd={PASSWORD}"]
    urls += [f"http://{web.address}/calm", f"rtsp://me:{PASSWORD}@127.0.0.1:{free_port()}/dead"]
    with closing(Watching(*urls, "--timeout", 3, "--model", model, "--snapshots", tmp_path)) as watching:
        watching.until("online", "stalls")
        stalled.set()
        alarm = watching.until("alarm")
        assert (alarm["source"], alarm["class"]) == (f"http://{web.address}/fire", "fire")
        assert "refused" in watching.until("offline", "dead")["reason"]
        watching.until("offline", "stalls")
        watching.until("online", "calm")
    assert {event["event"] for event in watching.of("calm")} - {"skipped"} == {"online"}
    assert {PASSWORD in path.name for path in tmp_path.iterdir()} == {False}
    # SIGTERM ends the alarm that was on.
    assert watching.process.returncode == 0
    assert [(e["alarm_id"], e["ended_by"]) for e in watching.of("fire", "end")] == [(alarm["alarm_id"], "no input")]


@contextmanager
def watched(*cameras):
    """In this process. It gives a function from a camera's name to the kinds of its events so far."""
    seen, stop = [], threading.Event()
    thread = threading.Thread(target=watch, args=(Site("site", cameras), seen.append, stop))
    thread.start()
    try:
        yield lambda name: [event["event"] for event in seen if event["source"] == name]
    finally:
        stop.set()
        thread.join()


def test_frozen_blank_and_flaky_cameras_and_both_logins(web, model):
    frozen, polls = threading.Event(), itertools.count()
    frozen.set()
    web.pictures = {
        "/basic.jpg": lambda: scene() if frozen.is_set() else live(),
        "/digest.jpg": lambda: scene() * 0,
        "/flaky.jpg": lambda: None if next(polls) % 3 == 2 else live(RED),
    }
    cameras = [
        CameraSettings(
            path[1:-4], f"http://me:{PASSWORD}@{web.address}{path}", every=0.1, model=model, frozen_after=0.3
        )
        for path in web.pictures
    ]
    with watched(*cameras) as events:
        wait_for(lambda: "frozen" in events("basic") and "unseen" in events("digest") and next(polls) > 60)
        frozen.clear()
        wait_for(lambda: [kind for kind in events("basic") if kind != "skipped"][-2:] == ["frozen", "online"])
        assert [kind for kind in events("flaky") if kind in ("alarm", "end", "offline")] == ["alarm"]
    assert ("/digest.jpg", "Basic") not in web.logins


def test_under_overload_every_camera_is_looked_at_and_says_that_it_is_behind(web, model, monkeypatch):
    looks, classify = [], Detector.classify

    def slowly(self, source, window):
        looks.append(source)
        time.sleep(0.25)
        return classify(self, source, window)

    monkeypatch.setattr(Detector, "classify", slowly)
    monkeypatch.setattr(watcher, "_LONGEST_WAIT_SECONDS", 0.5)
    web.pictures["/a.jpg"] = live
    with watched(
        *(CameraSettings(name, f"http://{web.address}/a.jpg", every=0.1, model=model) for name in "abcd")
    ) as events:
        wait_for(lambda: all({"skipped", "behind"} <= set(events(name)) for name in "abcd") and len(looks) > 8)
    assert sorted(looks[4:8]) == list("abcd")


def test_a_suspicion_goes_first_and_then_the_longest_wait():
    def waiting(looked_at, urgent=False, newest=True):
        return SimpleNamespace(camera=SimpleNamespace(newest=newest), looked_at=looked_at, urgent=urgent)

    cameras = [waiting(0, newest=False), waiting(2), waiting(1), waiting(3, urgent=True)]
    assert (next_in_turn(cameras), next_in_turn(cameras[:3]), next_in_turn(cameras[:1])) == (
        cameras[3],
        cameras[2],
        None,
    )


def test_evidence_keeps_to_its_budget_across_restarts_and_deletes_only_its_own(tmp_path):
    (tmp_path / "mine.jpg").write_bytes(bytes(50_000))
    results = [Result("yard", i, i, i, "fire", {}, 1, None, picture(i, 120, 160)) for i in range(12)]
    paths = [Evidence(tmp_path, 0.03).snapshot(result) for result in results]
    kept = [path for path in paths if path.exists()]
    assert kept == paths[-len(kept) :] and 20_000 < sum(path.stat().st_size for path in kept) <= 30_000
    assert (tmp_path / "mine.jpg").exists()


@contextmanager
def subscribed(port):
    """The broker's retained messages, and what follows, as (topic, text)."""
    client, messages = paho.Client(paho.CallbackAPIVersion.VERSION2), []
    client.on_connect = lambda *_: client.subscribe("#", qos=1)
    client.on_message = lambda _, __, message: messages.append((message.topic, message.payload.decode()))
    client.connect("127.0.0.1", port)
    client.loop_start()
    try:
        wait_for(client.is_connected)
        yield messages
    finally:
        client.disconnect()


@needs("mediamtx", "ffmpeg", "mosquitto")
def test_a_site_loses_no_alarm_when_a_camera_the_broker_and_watch_itself_go_down(tmp_path, model, monkeypatch):
    secret, rtsp, mqtt, gate = "p@ss/w#rd:%41", free_port(), free_port(), [None]
    monkeypatch.setenv("GATE", secret)
    monkeypatch.setenv("YARD", PASSWORD)
    (uploads := tmp_path / "uploads").mkdir()
    with Web(secret) as web, ExitStack() as stack:
        web.pictures["/digest.jpg"] = lambda: live(gate[0])
        (site := tmp_path / "site.toml").write_text(f"""
            state = "state"
            heartbeat = 0.5
            [[camera]]
            name = "yard"
            url = "rtsp://me:${{YARD}}@127.0.0.1:{rtsp}/yard"
            [[camera]]
            name = "Front gate"
            url = "http://me:${{GATE}}@{web.address}/digest.jpg"
            every = 0.3
            [[camera]]
            name = "ridge"
            folder = "uploads"
            [[notify]]
            webhook = "http://{web.address}/hangs"
            [[notify]]
            webhook = "http://{web.address}/alarms"
            [[notify]]
            mqtt = "mqtt://127.0.0.1:{mqtt}/farm"
        """)
        first = stack.enter_context(closing(Watching("--site", site, "--model", model)))
        with broker(tmp_path, mqtt), subscribed(mqtt) as messages, rtsp_camera(tmp_path, rtsp, None):
            wait_for(lambda: ("farm/yard/alarm", "OFF") in messages and "heartbeat" in str(web.received))
            config = json.loads(dict(messages)["homeassistant/binary_sensor/farm_front_gate_alarm/config"])
            assert (config["state_topic"], dict(messages)[config["availability_topic"]]) == (
                "farm/front_gate/alarm",
                "online",
            )

        # With the broker and the webhook down, all three burn, and the watcher is killed.
        web.status, gate[0] = 503, RED
        for number in range(2):
            save_image(uploads / f"day/{number}.png", live(RED))
        with rtsp_camera(tmp_path, rtsp, RED):
            alarms = [first.until("alarm", name) for name in ("yard", "gate", "ridge")]
            first.process.kill()
        assert [event["event"] for event in first.of("yard", "online", "offline")][-3:] == [
            "online",
            "offline",
            "online",
        ]
        assert len(list(read_frames(Path(alarms[1]["clip"])))) > 2 and Path(alarms[1]["snapshot"]).is_file()
        clip = [frame.pixels()[..., 0].mean() for frame in read_frames(Path(alarms[1]["clip"]))]
        assert clip[0] < 150 < clip[-1]  # it starts before the fire

        web.status = 200
        with broker(tmp_path, mqtt), subscribed(mqtt) as messages:
            second = stack.enter_context(closing(Watching("--site", site, "--model", model)))
            for events in (
                lambda: web.received,
                lambda: [json.loads(m) for topic, m in messages if topic == "farm/events"],
            ):
                wait_for(lambda events=events: sum(event["event"] == "end" for event in events()) >= 3)
                told = list(dict.fromkeys(e["id"] for e in events() if e["event"] == "alarm"))
                assert told[:3] == [event["id"] for event in first.of("", "alarm")]
            wait_for(lambda: dict(messages)["farm/front_gate/alarm"] == "ON" and second.until("alarm", "gate"))
            second.process.kill()
            wait_for(lambda: dict(messages)["farm/status"] == "offline")
    stored = b"".join(path.read_bytes() for path in (tmp_path / "state").rglob("*") if path.is_file())
    assert all(word not in f"{first.seen}{second.seen}{web.received}{messages}{stored}" for word in (secret, PASSWORD))


def test_a_trial_alarm_reaches_each_receiver_or_says_which_it_did_not(tmp_path, web, mffl):
    pytest.importorskip("apprise")
    receivers = [f'webhook = "http://{web.address}/a"', f'apprise = "json://{web.address}/b"']
    receivers.append(f'webhook = "http://127.0.0.1:{free_port()}/{PASSWORD}"')
    text = '[[camera]]\nname = "a"\nurl = "rtsp://127.0.0.1/a"\n' + "".join(
        f"[[notify]]\n{line}\n" for line in receivers
    )
    (tmp_path / "site.toml").write_text(text)
    code, out, err = mffl("watch", "--site", tmp_path / "site.toml", "--test")
    assert (code, out, err) == (
        2,
        "webhook 1: delivered\napprise 1: delivered\n",
        "webhook 2: FAILED (ConnectionError)\n",
    )
    assert [(event.get("event"), event.get("test"), event.get("title")) for event in web.received] == [
        ("alarm", True, None),
        ("end", True, None),
        (None, None, "Trial alarm"),
    ]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("treshold = 0.6", "site.toml:7: camera 2: there is no key 'treshold'. Did you mean threshold"),
        ("threshold = 60", "site.toml:7: camera 2: threshold must be a number between 0 and 1"),
        ('every = "60"', "site.toml:7: camera 2: every must be a number of seconds"),
        ("ignore = [0.8, 0, 1, 0.25]", "site.toml:7: camera 2: ignore must be a list of [left"),
        ('folder = "."', "exactly one of url, folder"),
        ('model = "absent"', "site.toml:7: camera 2: there is no folder absent"),
        ('[[camera]]\nname = "A"\nfolder = "."', "site.toml:8: camera 3: another camera is named"),
        ('[[camera]]\nurl = "rtsp://127.0.0.1/c"', "site.toml:7: camera 3: it needs a name"),
        (
            '[[notify]]\nwebhook = "http://127.0.0.1/${NO_SUCH}"',
            "site.toml:8: notify 1: the environment variable NO_SUCH",
        ),
        (f'[[notify]]\nmqtt = "me:{PASSWORD}@127.0.0.1"', "site.toml:8: notify 1: mqtt must be an address"),
        ('[notify]\nwebhook = "http://127.0.0.1/"', "site.toml:7: notify must be written [[so]]"),
        ("[[cameras]]", "site.toml:7: there is no key 'cameras'"),
        (f"url = {PASSWORD}", "line 7"),
    ],
)
def test_a_mistake_in_a_site_file_stops_at_once_with_its_place(tmp_path, mffl, lines, message):
    cameras = "".join(f'[[camera]]\nname = "{name}"\nurl = "rtsp://127.0.0.1/{name}"\n' for name in "ab")
    (tmp_path / "site.toml").write_text(cameras + lines)
    code, _, err = mffl("watch", "--site", tmp_path / "site.toml")
    assert code == 2 and message in err and PASSWORD not in err
