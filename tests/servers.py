"""Cameras and receivers on loopback, and `mffl watch` in a process of its own."""

import base64
import hashlib
import http.server
import itertools
import json
import queue
import shutil
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from urllib.request import parse_http_list, parse_keqv_list

import numpy as np
import pytest

from mffl_jax.media.writing import encode_jpeg
from tests.colour_model import scene
from tests.support import save_video, start

PASSWORD = "hunter2"


def needs(*tools):
    return pytest.mark.skipif(not all(map(shutil.which, tools)), reason=f"needs {' and '.join(tools)}")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


def live(colour=None, seed=itertools.count()):  # noqa: B008
    """With a sensor's noise, so that no two are the same."""
    return (
        (scene(colour) + np.random.default_rng(next(seed)).integers(-3, 4, (36, 64, 1))).clip(0, 255).astype(np.uint8)
    )


class Web(http.server.ThreadingHTTPServer):
    """Cameras by path: `pictures[path]()` gives each frame, or None to stall. It also takes webhooks."""

    def __init__(self, password=PASSWORD):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address, self.password, self.done = f"127.0.0.1:{self.server_port}", password, threading.Event()
        self.pictures, self.received, self.status, self.logins = {}, [], 200, []
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.done.set()
        self.shutdown()
        self.server_close()


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        event, status = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.server.status
        if "hangs" in self.path:
            self.server.done.wait()
        elif status == 200:
            self.server.received.append(event)
        with suppress(OSError):
            self._answer(status)

    def do_GET(self):
        picture = self.server.pictures[self.path.partition("?")[0]]
        if challenge := self._challenge():
            return self._answer(401, **{"WWW-Authenticate": challenge})
        if ".jpg" in self.path:
            frame = picture()
            return (
                self._answer(503)
                if frame is None
                else self._answer(200, encode_jpeg(frame), **{"Content-Type": "image/jpeg"})
            )
        self.send_response(200)
        self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        self.end_headers()
        with suppress(OSError):
            while not self.server.done.wait(0.05):
                if (frame := picture()) is not None:
                    jpeg = encode_jpeg(frame)
                    self.wfile.write(
                        b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n" % (len(jpeg), jpeg)
                    )
        return None

    def _challenge(self):
        """RFC 7617's login, or RFC 2069's."""
        scheme, _, given = self.headers.get("Authorization", "").partition(" ")
        self.server.logins.append((self.path, scheme))
        if "basic" in self.path and given != base64.b64encode(f"me:{self.server.password}".encode()).decode():
            return 'Basic realm="r"'
        if "digest" in self.path:
            expected = _md5(f"{_md5(f'me:r:{self.server.password}')}:n:{_md5(f'GET:{self.path}')}")
            if scheme != "Digest" or parse_keqv_list(parse_http_list(given))["response"] != expected:
                return 'Digest realm="r", nonce="n"'
        return None

    def _answer(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_): ...


def _md5(text):
    return hashlib.md5(text.encode()).hexdigest()


@contextmanager
def running(folder, port, *command):
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            wait_for(lambda: _listens(port))
            yield
        finally:
            process.kill()


def _listens(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


def broker(folder, port):
    (folder / "broker.conf").write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\n")
    return running(folder, port, "mosquitto", "-c", "broker.conf")


@contextmanager
def rtsp_camera(folder, port, colour):
    user = {"user": "me", "pass": PASSWORD, "permissions": [{"action": "publish"}, {"action": "read"}]}
    settings = {
        "rtspAddress": f"127.0.0.1:{port}",
        "rtspTransports": ["tcp"],
        "authInternalUsers": [user],
        "paths": {"yard": {}},
    }
    (folder / "server.yml").write_text(json.dumps(settings | dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False)))
    save_video(folder / "clip.mp4", [live(colour) for _ in range(7)])
    feed = "ffmpeg -v error -nostdin -re -stream_loop 300 -i clip.mp4 -c copy -f rtsp -rtsp_transport tcp"
    with ExitStack() as stack:
        stack.enter_context(running(folder, port, "mediamtx", "server.yml"))
        stack.enter_context(running(folder, port, *feed.split(), f"rtsp://me:{PASSWORD}@127.0.0.1:{port}/yard"))
        yield


class Watching:
    def __init__(self, *arguments):
        self.process, self.seen, self._lines = start("watch", *arguments), [], queue.Queue()
        self._reader = threading.Thread(
            target=lambda: [self._lines.put(line) for line in self.process.stdout], daemon=True
        )
        self._reader.start()

    def until(self, kind, source="", count=1):
        while len(found := self.of(source, kind)) < count:
            self.seen.append(json.loads(self._lines.get(timeout=60)))
        return found[count - 1]

    def of(self, source, *kinds):
        return [event for event in self.seen if source in event["source"] and (not kinds or event["event"] in kinds)]

    def close(self, secret=PASSWORD):
        self.process.terminate()
        self.process.wait(20)
        self._reader.join()
        self.seen += [json.loads(self._lines.get()) for _ in range(self._lines.qsize())]
        errors = self.process.stderr.read()
        assert secret not in errors + json.dumps(self.seen) and "Traceback" not in errors, errors
