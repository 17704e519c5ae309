"""The stream reader against real servers on loopback."""

import base64
import http.server
import itertools
import json
import shutil
import socket
import ssl
import subprocess
import threading
import time
from contextlib import ExitStack, closing, suppress
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from types import SimpleNamespace

import numpy as np
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from mffl_jax.errors import UserError, redact
from mffl_jax.media import streams, urls
from mffl_jax.media.reading import MediaError, stream_frames
from mffl_jax.media.writing import encode_jpeg
from mffl_jax.monitoring.receivers import Webhook
from tests import recordings
from tests.recordings import GREY, RED, is_red, overwrite, places, record

log = recordings.log
PASSWORDS = ["pa#ss", "#", "12#34", "p@ss/w#rd 1", "12/34", "a?b=c", "p@ss/word", "50%", "a:b+c", "[é]"]
LOOPBACK = x509.IPAddress(ip_address("127.0.0.1"))


def take(url, count=3, timeout=10, **options):
    with closing(stream_frames(url, "camera", timeout, **options)) as frames:
        return list(itertools.islice(frames, count))


def certify(folder, name, alternative=None, issuer=None):
    """Self-signed unless there is an issuer."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    builder = x509.CertificateBuilder(
        issuer.subject if issuer else subject,
        *(subject, key.public_key(), x509.random_serial_number(), now - timedelta(1), now + timedelta(1)),
    ).add_extension(x509.BasicConstraints(ca=name == "authority", path_length=None), critical=True)
    if alternative:
        builder = builder.add_extension(x509.SubjectAlternativeName([alternative]), critical=False)
    pem, paths = serialization.Encoding.PEM, (folder / f"{name}.pem", folder / f"{name}.key")
    paths[0].write_bytes(builder.sign(issuer.key if issuer else key, hashes.SHA256()).public_bytes(pem))
    paths[1].write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
    return SimpleNamespace(pem=paths[0], key_file=paths[1], key=key, subject=subject)


@pytest.fixture
def serve(monkeypatch):
    """Starts a server whose paths give bytes, a redirection's target, or an iterable of parts."""
    for variable in ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"):
        monkeypatch.delenv(variable, raising=False)

    def start(pages, identity=None, password=None):
        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                page = pages[self.path]
                expected = "Basic " + base64.b64encode(f"me:{password}".encode()).decode()
                refused = password and self.headers["Authorization"] != expected
                self.send_response(401 if refused else 302 if isinstance(page, str) else 200)
                self.send_header(
                    *("Location", page) if isinstance(page, str) else ("WWW-Authenticate", "Basic realm=a")
                )
                if isinstance(page, bytes):
                    self.send_header("Content-Length", len(page))
                self.end_headers()
                with suppress(OSError):
                    for part in [] if refused or isinstance(page, str) else [page] if isinstance(page, bytes) else page:
                        self.wfile.write(part)

            def do_POST(self):
                pages[self.path] = self.rfile.read(int(self.headers["Content-Length"]))
                self.do_GET()

            def log_message(self, *_): ...

        server = stack.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        server.handle_error = lambda *_: None
        if identity:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(identity.pem, identity.key_file)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        stack.callback(server.shutdown)
        return f"{'https' if identity else 'http'}://127.0.0.1:{server.server_port}"

    with ExitStack() as stack:
        yield start


@pytest.fixture
def clock(monkeypatch):
    """The reader's clock, which passes only when it sleeps, or by `step` at each look."""
    fake = SimpleNamespace(now=0.0, step=0.0, time=time.time)

    def sleep(seconds):
        fake.now += seconds
        return fake.now

    fake.sleep, fake.monotonic = sleep, lambda: sleep(fake.step)
    monkeypatch.setattr(streams, "clock", fake)
    return fake


@pytest.fixture
def video(tmp_path):
    return record(tmp_path / "a.ts").read_bytes()


def pages_of(video, kind):
    playlist = b"#EXTM3U\n#EXT-X-TARGETDURATION:8\n#EXT-X-MEDIA-SEQUENCE:0\n#EXTINF:8,\n%b/a.ts\n#EXT-X-ENDLIST\n"
    return {"/a.ts": video, "/a.m3u8": playlist % kind.encode()}


@pytest.mark.parametrize("path", ["/a.ts", "/a.m3u8"])
def test_https_is_verified_against_the_authorities(tmp_path, serve, video, monkeypatch, path):
    authority = certify(tmp_path, "authority")
    url = serve(pages_of(video, ""), certify(tmp_path, "right", LOOPBACK, authority)) + path
    misnamed = serve(pages_of(video, ""), certify(tmp_path, "wrong", x509.DNSName("other.test"), authority)) + path
    with pytest.raises(MediaError, match="certificate that is not trusted"):
        take(url)
    assert len(take(url, certificate=authority.pem)) == 3
    monkeypatch.setenv("SSL_CERT_FILE", str(authority.pem))
    assert len(take(url)) == 3
    for certificate in (None, authority.pem):
        with pytest.raises(MediaError, match="mismatch"):
            take(misnamed, certificate=certificate)


def test_a_webhook_under_a_home_made_authority_is_reached_and_no_impostor(tmp_path, serve):
    authority, pages = certify(tmp_path, "authority"), {}

    def send(*identity):
        address = serve(pages, certify(tmp_path, "hook", *identity)) + "/alarms"
        Webhook(SimpleNamespace(address=address, certificate=authority.pem)).send({"event": "alarm"})

    for impostor in ([LOOPBACK], [x509.DNSName("other.test"), authority]):
        with pytest.raises(OSError, match="CERTIFICATE_VERIFY_FAILED"):
            send(*impostor)
    by_common_name = serve(pages, certify(tmp_path, "localhost", None, authority)).replace("127.0.0.1", "localhost")
    with pytest.raises(OSError, match="CERTIFICATE_VERIFY_FAILED"):
        Webhook(SimpleNamespace(address=by_common_name, certificate=authority.pem)).send({"event": "alarm"})
    assert not pages
    send(LOOPBACK, authority)
    assert pages == {"/alarms": b'{"event": "alarm"}'}


@pytest.mark.parametrize("path", ["/a.ts", "/a.m3u8"])
@pytest.mark.parametrize("alternative", [None, LOOPBACK, x509.DNSName("camera.test")], ids=str)
def test_a_cameras_own_certificate_is_trusted_whatever_it_names_and_no_other(tmp_path, serve, video, alternative, path):
    own, other = certify(tmp_path, "IPC-1234", alternative), certify(tmp_path, "other", LOOPBACK)
    url = serve(pages_of(video, ""), own) + path
    assert len(take(url, certificate=own.pem)) == 3
    for certificate in (None, other.pem):
        with pytest.raises(MediaError, match="signed certificate"):
            take(url, certificate=certificate)


@pytest.mark.parametrize("path", ["/moved", "/a.m3u8"])
def test_tls_that_a_redirection_or_a_playlist_leads_to_is_verified_too(tmp_path, serve, video, path):
    own = certify(tmp_path, "camera", LOOPBACK)
    secure = serve({"/a.ts": video}, own)
    url = serve(pages_of(video, secure) | {"/moved": f"{secure}/a.ts"}) + path
    assert len(take(url, certificate=own.pem)) == 3
    with pytest.raises(MediaError):
        take(url)


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs ffmpeg")
@pytest.mark.parametrize("options", ["", "-hls_flags single_file", "-hls_segment_type fmp4", "-hls_key_info_file keys"])
def test_hls_in_each_of_its_forms_behind_a_password_or_a_redirection(tmp_path, serve, clock, options):
    record(tmp_path / "source.mp4")
    (tmp_path / "key").write_bytes(bytes(range(16)))
    (tmp_path / "keys").write_text("key\nkey\n")
    command = f"ffmpeg -v error -nostdin -i source.mp4 -c copy -hls_list_size 0 {options} a.m3u8"
    subprocess.run(command.split(), cwd=tmp_path, check=True)
    pages = {f"/live/{path.name}": path.read_bytes() for path in tmp_path.iterdir()} | {"/yard.m3u8": "/live/a.m3u8"}
    own = certify(tmp_path, "camera")
    locked = serve(pages, own, "pa#ss").replace("//", "//me:pa#ss@")
    for url in (f"{locked}/live/a.m3u8", f"{serve(pages, own)}/yard.m3u8"):
        assert [is_red(frame.pixels()) for frame in take(url, 100, certificate=own.pem)] == [False] * 40 + [True] * 40


def test_wrong_settings_are_refused_before_connecting(tmp_path):
    (tmp_path / "a.pem").write_text("no certificate")
    for url, options, message in [
        ("https", {"certificate": tmp_path / "a.pem"}, "PEM"),
        ("https", {"certificate": tmp_path / "absent.pem"}, "absent.pem"),
        ("rtsp", {"transport": "quic"}, "tcp or udp"),
        ("rtsps", {"transport": "udp"}, "outside TLS"),
    ]:
        with pytest.raises(UserError, match=message):
            take(f"{url}://127.0.0.1:0/a", **options)


@pytest.mark.parametrize("password", PASSWORDS)
def test_a_raw_password_reaches_the_server_and_no_message(serve, video, password):
    host = serve({"/a.ts": video}, password=password).removeprefix("http://")
    url = f"http://me:{password}@{host}/a.ts"
    # Checked first, since a wrong split would be a connection to another host.
    assert urls.escaped(url, "camera").count("@") == 1 and urls.escaped(url, "camera").endswith(f"@{host}/a.ts")
    assert len(take(url)) == 3
    assert redact(url) in (f"http://{host}/a.ts", "http://***")


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("rtsp://me:p%40ss@cam/a", "rtsp://me:p%40ss@cam/a"),
        ("rtsp://me:12#4@cam/a", "rtsp://me:12%234@cam/a"),
        ("rtsp://me@site.test:a#b@[::1]:554/a", "rtsp://me%40site.test:a%23b@[::1]:554/a"),
        ("http://cam:80/v?user=a&pwd=se@cret", "http://cam:80/v?user=a&pwd=se@cret"),
        ("http://me:pw@cam/v?user=a@site.test", "http://me:pw@cam/v?user=a@site.test"),
        ("http://cam/v?pwd=a#b", "http://cam/v?pwd=a%23b"),
        ("rtsp://cam/user=a_password=a#b@c", "rtsp://cam/user=a_password=a#b@c"),
        ("rtsp://192.0.2.1:554/live@main", "rtsp://192.0.2.1:554/live@main"),
    ],
)
def test_where_a_password_ends(typed, meant):
    assert urls.escaped(typed, "camera") == meant


def test_a_url_with_two_readings_is_refused():
    with pytest.raises(MediaError, match="unclear where the password ends"):
        urls.escaped("rtsp://me:a@b.test/c@d.test/e", "camera")


def test_a_bad_packet_does_not_end_the_connection(tmp_path, serve, clock, log):
    path = record(tmp_path / "a.flv", b_frames=0)
    start, _ = places(path)[25]
    frames = take(serve({"/": iter([overwrite(path, start + 16, start + 24).read_bytes()])}) + "/", 79)
    assert [is_red(frame.pixels()) for frame in frames] == [False] * 39 + [True] * 40
    assert [frame.damaged for frame in frames] == [25 <= i < 29 for i in range(79)]
    assert "camera sent damaged video" in log.text


def test_a_bad_part_does_not_end_a_motion_jpeg_stream(serve, clock):
    grey, red = (encode_jpeg(np.full((48, 64, 3), colour, np.uint8)) for colour in (GREY, RED))
    part = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n"
    good, bad, fire = (part % (len(data), data) for data in (grey, b"x" * 500, red))
    frames = take(serve({"/": iter([good * 40, bad, good, b"stray line\r\n", fire * 10])}) + "/", 51)
    assert sum(is_red(frame.pixels()) for frame in frames) == 10


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_joining_early_in_a_long_group_of_pictures(tmp_path, serve, clock, codec):
    path = record(tmp_path / "a.ts", codec, range(800), b_frames=0, gop=400)
    joined = path.read_bytes()[: places(path)[0][0]] + path.read_bytes()[places(path)[5][0] :]
    clock.step = 0.05  # two looks for each packet, so the key frame comes after 40 s
    frames = take(serve({"/": iter([joined])}) + "/", 20)
    assert [is_red(frame.pixels()) for frame in frames] == [True] * 20


def test_video_that_stalls_while_sound_goes_on_ends_the_connection(tmp_path, serve, clock):
    data = record(tmp_path / "a.ts", stamps=range(20), sound=120).read_bytes()
    clock.step = 0.05
    with pytest.raises(MediaError, match="no video for 10 s"):
        take(serve({"/": iter([data])}) + "/", 100)


def free_port(kind=socket.SOCK_STREAM):
    with socket.socket(socket.AF_INET, kind) as free:
        free.bind(("127.0.0.1", 0))
        return free.getsockname()[1]


@pytest.mark.skipif(not (shutil.which("mediamtx") and shutil.which("ffmpeg")), reason="needs mediamtx and ffmpeg")
@pytest.mark.parametrize("secure", [False, True], ids=["udp", "rtsps"])
def test_rtsp_over_udp_and_over_tls(tmp_path, secure):
    own, password = certify(tmp_path, "IPC-1234"), "pa#ss"
    port, tls_port, rtp = free_port(), free_port(), free_port(socket.SOCK_DGRAM) & ~1
    settings = {
        **{"rtspAddress": f"127.0.0.1:{port}", "rtspsAddress": f"127.0.0.1:{tls_port}"},
        **{"rtpAddress": f"127.0.0.1:{rtp}", "rtcpAddress": f"127.0.0.1:{rtp + 1}"},
        **{"rtspServerKey": str(own.key_file), "rtspServerCert": str(own.pem)},
        "rtspEncryption": "optional" if secure else "no",
        "rtspTransports": ["tcp" if secure else "udp"],
        "authInternalUsers": [
            {"user": "any", "permissions": [{"action": "publish"}]},
            {"user": "me", "pass": password, "permissions": [{"action": "read"}]},
        ],
        "paths": {"yard": {}},
    }
    (tmp_path / "server.yml").write_text(json.dumps(settings | dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False)))
    record(tmp_path / "a.mp4", b_frames=0, gop=2)
    with ExitStack() as stack:

        def launch(command):
            process = stack.enter_context(subprocess.Popen(command.split(), cwd=tmp_path, stdout=subprocess.PIPE))
            stack.callback(process.kill)
            return process

        lines = iter(launch("mediamtx server.yml").stdout)
        next(line for line in lines if b"[RTSPS]" in line or (b"[RTSP]" in line and not secure))
        publisher = launch(
            "ffmpeg -v error -nostdin -re -stream_loop 10 -i a.mp4 -c copy -f rtsp "
            f"-rtsp_transport {settings['rtspTransports'][0]} rtsp://127.0.0.1:{port}/yard"
        )
        for _ in range(200):
            assert publisher.poll() is None
            with suppress(MediaError):
                url = (
                    f"rtsps://me:{password}@127.0.0.1:{tls_port}"
                    if secure
                    else f"rtsp://me:{password}@127.0.0.1:{port}"
                )
                frames = take(f"{url}/yard", **{"certificate": own.pem} if secure else {"transport": "udp"})
                break
            time.sleep(0.05)
        assert frames[0].pixels().shape == (48, 64, 3)
        with pytest.raises(MediaError, match="signed certificate" if secure else "cannot be opened"):
            take(f"{url}/yard")


def test_frames_that_a_stall_held_back_keep_their_spacing_and_catch_up(monkeypatch):
    """Ten frames a second. Those from 2 s to 10 s all arrive at 10 s."""
    now = [0.0]
    fake = SimpleNamespace(
        monotonic=lambda: now[0], time=lambda: now[0], sleep=lambda s: now.__setitem__(0, now[0] + s)
    )
    monkeypatch.setattr(streams, "clock", fake)
    monkeypatch.setattr(streams.containers, "is_raw", lambda _: False)

    def pictures():
        for pts in np.arange(200) / 10:
            now[0] = max(now[0], 10 if 2 < pts < 10 else pts)
            yield SimpleNamespace(pts=pts, duration=0.1, frame=None, aspect=1, damaged=False)

    frames = streams._paced(pictures(), None, SimpleNamespace(guessed_rate=10), "yard", 10)
    times, given = np.array([(frame.time, now[0]) for frame in frames]).T
    assert abs(times - np.arange(200) / 10).max() < 1.2 and times[-1] == pytest.approx(19.9)
    assert given[90] - given[30] == pytest.approx(6 / 4)
