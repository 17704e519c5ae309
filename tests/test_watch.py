"""`mffl watch` against real servers on loopback."""

import http.server
import json
import queue
import shutil
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, closing, suppress

import pytest

from mffl_jax.detection.alarms import Tracker
from mffl_jax.detection.detector import Detector
from mffl_jax.media.writing import encode_jpeg
from mffl_jax.monitoring.stream import watch
from mffl_jax.weights.folder import save_model
from tests.colour_model import RED, colour_model, scene
from tests.support import save_video, start

PASSWORD = "hunter2"


@pytest.fixture
def camera():
    """A Motion JPEG camera. /fire burns, /calm does not, and /stalls falls silent with its connection open."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            jpeg = encode_jpeg(scene(RED if "fire" in self.path else None))
            with suppress(OSError):
                for index in range(1200):
                    if done.wait(0.05):
                        return
                    if index < 40 or "stalls" not in self.path:
                        self.wfile.write(
                            b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n"
                            % (len(jpeg), jpeg)
                        )

        def log_message(self, *_): ...

    done = threading.Event()
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        done.set()
        server.shutdown()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


class Watching:
    def __init__(self, tmp_path, *arguments):
        save_model(tmp_path / "model", colour_model())
        self.process = start("watch", *arguments, "--model", tmp_path / "model", "--snapshots", tmp_path / "snapshots")
        self.seen, self._lines = [], queue.Queue()
        threading.Thread(target=lambda: [self._lines.put(line) for line in self.process.stdout], daemon=True).start()

    def until(self, kind, source=""):
        def matches(event):
            return event["event"] == kind and source in event["source"]

        while not any(map(matches, self.seen)):
            self.seen.append(json.loads(self._lines.get(timeout=60)))
        return next(filter(matches, self.seen))

    def close(self):
        self.process.terminate()
        self.process.wait(20)
        errors = self.process.stderr.read()
        assert PASSWORD not in errors + json.dumps(self.seen) and "Traceback" not in errors


def test_several_cameras_at_once_with_dead_and_stalled_ones_offline_and_no_password_shown(tmp_path, camera):
    urls = [f"http://me:{PASSWORD}@{camera}/fire", f"http://{camera}/stalls?pwd={PASSWORD}", f"http://{camera}/calm"]
    with closing(
        Watching(tmp_path, *urls, f"rtsp://me:{PASSWORD}@127.0.0.1:{free_port()}/dead", "--timeout", 3)
    ) as watching:
        alarm = watching.until("alarm")
        assert (alarm["source"], alarm["class"]) == (f"http://{camera}/fire", "fire")
        assert "refused" in watching.until("offline", "dead")["reason"]
        assert watching.until("online", "stalls")["time"] < watching.until("offline", "stalls")["time"]
        assert {event["event"] for event in watching.seen if "calm" in event["source"]} <= {"online", "skipped"}
    assert {PASSWORD in path.name for path in (tmp_path / "snapshots").iterdir()} == {False}


def test_a_slow_network_skips_windows_and_says_so(camera):
    class Slow(Detector):
        def classify(self, source, window):
            time.sleep(4.5 if source else 0)
            return super().classify(source, window)

    with closing(watch(Slow(colour_model()), [f"http://{camera}/calm"], lambda: Tracker(0.5, 2), 10)) as events:
        assert [next(events)["event"] for _ in range(2)] == ["online", "skipped"]


@pytest.mark.skipif(not (shutil.which("mediamtx") and shutil.which("ffmpeg")), reason="needs mediamtx and ffmpeg")
def test_an_rtsp_server_that_restarts_is_offline_then_online_then_on_fire(tmp_path):
    port = free_port()
    url = f"rtsp://me:{PASSWORD}@127.0.0.1:{port}/yard"
    user = {"user": "me", "pass": PASSWORD, "permissions": [{"action": "publish"}, {"action": "read"}]}
    settings = {
        "rtspAddress": f"127.0.0.1:{port}",
        "rtspTransports": ["tcp"],
        "authInternalUsers": [user],
        "paths": {"yard": {}},
    }
    (tmp_path / "server.yml").write_text(json.dumps(settings | dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False)))

    def serve(stack, colour):
        def launch(*command):
            process = stack.enter_context(subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL))
            stack.callback(process.kill)

        clip = save_video(tmp_path / "clip.mp4", [scene(colour)] * 10)
        launch("mediamtx", "server.yml")
        for _ in range(200):
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.05)
        launch(
            *f"ffmpeg -v error -nostdin -re -stream_loop 120 -i {clip.name} "
            f"-c copy -f rtsp -rtsp_transport tcp {url}".split()
        )

    with closing(Watching(tmp_path, url)) as watching:
        with ExitStack() as first:
            serve(first, None)
            watching.until("online")
            watching.seen.clear()
        watching.until("offline")
        with ExitStack() as second:
            serve(second, RED)
            assert watching.until("alarm")["class"] == "fire"
        assert watching.until("end")["ended_by"] == "no input"
        assert [event["event"] for event in watching.seen if event["event"] != "skipped"] == [
            "offline",
            "online",
            "alarm",
            "end",
        ]
