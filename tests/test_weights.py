import hashlib
import http.server
import json
import subprocess
import sys
import threading

import jax
import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

from mffl_jax.errors import UserError
from mffl_jax.inference.classifier import Classifier
from mffl_jax.weights import pretrained
from mffl_jax.weights.convert import convert
from mffl_jax.weights.folder import load_model, save_model
from mffl_jax.weights.torch_files import read_tensors
from mffl_jax.weights.torch_names import to_torch
from tests import torch_files
from tests.support import SMALL_VIT, random_clips, random_model, spec_of

SHAPE = {"width": 64, "depth": 2, "heads": 1, "patch_size": 8}
BLOCK = "backbone.transformer.resblocks.1"


@pytest.fixture(scope="module")
def mfflnet():
    return random_model(spec_of(frames=16, mffl_blocks=(1,), **SHAPE))


def assert_same(a, b):
    assert a.spec == b.spec
    jax.tree.map(np.testing.assert_array_equal, a.variables, b.variables)


@pytest.mark.parametrize(
    "name", ["mfflnet_mmengine.pth", "uniformerv2_mmaction.pth", "uniformerv2_opengvlab_legacy.pyth"]
)
def test_files_from_the_original_code_give_its_probabilities(shared, tmp_path, mffl, name):
    folder = shared / "checkpoints"
    expected = json.loads((folder / "expected.json").read_text())[name]["probabilities"]
    classes = "normal,fire,smoke" if len(expected) == 3 else "a,b,c,d,e"
    assert mffl("convert", folder / name, "--out", tmp_path / "m", "--classes", classes)[0] == 0
    _, out, _ = mffl("predict", folder / "clip.mkv", "--model", tmp_path / "m", "--json")
    assert list(json.loads(out)["probabilities"].values()) == pytest.approx(expected, abs=1e-4)
    original, exported = read_tensors(folder / name)[0], to_torch(load_model(tmp_path / "m").variables)
    if "opengvlab" not in name:
        assert {k: v.shape for k, v in exported.items()} == {k: v.shape for k, v in original.items()}


@pytest.mark.parametrize("legacy", [False, True])
def test_both_containers_and_older_spellings_convert(tmp_path, mfflnet, legacy):
    tensors = {
        f"module.{key}".replace(".mffl.", ".lmhra1."): value for key, value in to_torch(mfflnet.variables).items()
    }
    (tmp_path / "a.pth").write_bytes(torch_files.checkpoint(tensors, legacy))
    assert_same(convert(tmp_path / "a.pth", ("Normal", "fire", "smoke")).model, mfflnet)


@pytest.mark.parametrize("legacy", [False, True])
def test_real_pytorch_views_and_types_are_read(tmp_path, legacy):
    torch = pytest.importorskip("torch")
    base = torch.arange(24.0).reshape(4, 6)
    saved = {"view": base[1:, ::2].T, "half": base.half(), "brain": base.bfloat16(), "weight": torch.nn.Parameter(base)}
    torch.save({"epoch": 3, "model_state": saved}, tmp_path / "a.pyth", _use_new_zipfile_serialization=not legacy)
    for name, value in read_tensors(tmp_path / "a.pyth")[0].items():
        np.testing.assert_array_equal(value.astype(np.float32), saved[name].detach().float())


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("mfflnet", {"mffl_blocks": (0,), "mfconv3d": False}),
        ("uniformerv2", {"local_mhra": 2}),
        ("bcfsnet", {"threshold": 0.3}),
    ],
)
def test_export_to_pytorch_and_back_is_exact(tmp_path, mffl, name, options):
    save_model(tmp_path / "a", model := random_model(spec_of(name, frames=1, **SHAPE, **options)))
    assert mffl("export", tmp_path / "a", "--format", "pytorch", "--out", tmp_path / "a.safetensors")[0] == 0
    assert mffl("convert", tmp_path / "a.safetensors", "--out", tmp_path / "b")[0] == 0
    assert_same(load_model(tmp_path / "b"), model)
    assert "already exists" in mffl("convert", tmp_path / "a.safetensors", "--out", tmp_path / "b")[2]


@pytest.mark.parametrize("name", ["mfflnet", "uniformerv2", "bcfsnet"])
def test_stablehlo_runs_at_any_batch_size_without_this_package(tmp_path, mffl, name):
    frames = 1 if name == "bcfsnet" else 4
    save_model(tmp_path / "m", model := random_model(spec_of(name, frames=frames, **SMALL_VIT)))
    assert mffl("export", tmp_path / "m", "--format", "stablehlo", "--out", tmp_path / "m.bin")[0] == 0
    np.save(tmp_path / "clips.npy", clips := random_clips(3, frames))
    script = """
import sys; sys.modules.update(mffl_jax=None, flax=None)
import jax, numpy as np
model, clips = jax.export.deserialize(bytearray(open("m.bin", "rb").read())), np.load("clips.npy")
np.save("out.npy", np.concatenate([model.call(clips[:1]), model.call(clips[1:])]))
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), Classifier(model)(clips), atol=1e-5)


def test_a_fire_head_needs_its_class_order(tmp_path, mffl, mfflnet):
    safetensors.numpy.save_file(to_torch(mfflnet.variables), file := tmp_path / "a.safetensors")
    code, _, err = mffl("convert", file, "--out", tmp_path / "m")
    assert code == 2 and "--classes normal,fire,smoke" in err
    assert "but --classes names 2" in mffl("convert", file, "--out", tmp_path / "m", "--classes", "normal,fire")[2]
    assert not (tmp_path / "m").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.pop(f"{BLOCK}.ln_1.bias"), f"missing: {BLOCK}.ln_1.bias"),
        (lambda t: t.pop("backbone.conv1.weight"), "backbone.conv1.weight is missing"),
        (lambda t: t.update(extra=t.pop(f"{BLOCK}.mlp.c_fc.bias")), "unknown: extra"),
        (
            lambda t: t.update({f"{BLOCK}.mlp.c_fc.weight": np.zeros((64, 256))}),
            r"c_fc.weight is \(64, 256\), not \(256, 64\)",
        ),
        (lambda t: t.update({"backbone.ln_pre.bias": np.full(64, np.nan)}), "not finite: backbone.ln_pre.bias"),
    ],
)
def test_a_wrong_tensor_is_refused_by_name(tmp_path, mfflnet, change, message):
    change(tensors := to_torch(mfflnet.variables))
    (tmp_path / "a.pth").write_bytes(torch_files.checkpoint(tensors))
    with pytest.raises(UserError, match=message):
        convert(tmp_path / "a.pth", trunk_only=True)


@pytest.mark.parametrize("legacy", [False, True])
def test_hostile_and_broken_files_get_a_message_and_run_nothing(tmp_path, legacy):
    path, proof = tmp_path / "a.pth", tmp_path / "it ran"
    attack = torch_files.call(torch_files.name("os", "mkdir"), torch_files.literal(str(proof)))
    sound = torch_files.checkpoint({"w": np.ones(100)}, legacy, meta=attack)
    path.write_bytes(sound)
    assert read_tensors(path)[0]["w"].sum() == 100

    def claiming(*layout):
        return torch_files.container(
            torch_files.dictionary({"w": torch_files.tensor("0", 4, *layout)}), {"0": bytes(16)}, legacy
        )

    for content, message in [
        (torch_files.container(attack, {}, legacy), "os.mkdir; nothing was run"),
        (sound[:-200], "damaged, incomplete"),
        (b"\n<!DOCTYPE html><title>404</title>", "is a web page"),
        (b"", "neither a PyTorch checkpoint"),
        (claiming(0, (2**40,), (1,)), "tensor w claims 4,398,046,511,104 bytes"),
        (claiming(0, (2**40,), (0,)), "tensor w claims"),
        (claiming(3, (2,), (1,)), "tensor w claims"),
        (claiming(0, (2,), (-1,)), "tensor w claims"),
        (torch_files.container(b"Nr\xff\xff\xff\x7f", {}, legacy), "malformed"),
    ]:
        path.write_bytes(content)
        with pytest.raises(UserError, match=message):
            read_tensors(path)
    assert not proof.exists()


@settings(max_examples=300)
@given(st.sampled_from(["zip", "legacy", "safetensors"]), st.integers(0, 2**32))
def test_a_mutated_file_reads_within_its_size_or_gives_a_message(tmp_path_factory, kind, seed):
    tensors, rng = {"a": np.ones((2, 3), np.float32), "b": np.ones(4, np.float32)}, np.random.default_rng(seed)
    data = (
        safetensors.numpy.save(tensors) if kind == "safetensors" else torch_files.checkpoint(tensors, kind == "legacy")
    )
    data = np.frombuffer(data, np.uint8).copy()
    data[rng.integers(len(data), size=2)] = rng.integers(256, size=2)
    (path := tmp_path_factory.getbasetemp() / "mutant.pth").write_bytes(
        data[: rng.choice([None, rng.integers(len(data))])]
    )
    try:
        assert all(value.nbytes <= len(data) for value in read_tensors(path)[0].values())
    except UserError as error:
        assert "mutant.pth" in str(error)


@pytest.mark.parametrize("damage", ["shortened", "changed", "newer"])
def test_a_damaged_or_newer_model_folder_is_refused(tmp_path, mfflnet, damage):
    save_model(tmp_path / "m", mfflnet)
    largest = max((path for path in tmp_path.rglob("*") if path.is_file()), key=lambda path: path.stat().st_size)
    data, middle = largest.read_bytes(), largest.stat().st_size // 2
    if damage == "newer":
        (tmp_path / "m/model.json").write_text('{"format_version": 99}')
    else:
        largest.write_bytes(data[:middle] + (bytes(64) + data[middle + 64 :] if damage == "changed" else b""))
    with pytest.raises(UserError, match="needs a newer" if damage == "newer" else "damaged"):
        load_model(tmp_path / "m")


def test_named_weights_download_once_and_a_failure_leaves_nothing(tmp_path, monkeypatch):
    source = random_model(spec_of("uniformerv2", classes=tuple(map(str, range(710))), local_mhra=0, **SHAPE))
    body, replies = torch_files.checkpoint(to_torch(source.variables)), []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            status, sent = replies.pop()
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(sent)

    server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}/k710-{hashlib.sha256(body).hexdigest()[:8]}.pth"
    monkeypatch.setitem(pretrained.URLS, "k710", url)
    monkeypatch.setenv("MFFL_CACHE_DIR", str(tmp_path))
    for reply, reason in [((404, b""), "HTTP 404"), ((200, body[:5000]), ""), ((200, body[::-1]), "SHA-256")]:
        replies.append(reply)
        with pytest.raises(UserError, match=rf"{url} \(.*{reason}.*init.weights=FILE.*init.weights=clip"):
            pretrained.load_pretrained("k710")
        assert not list(tmp_path.glob("*/*"))
    replies.append((200, body))
    pretrained.load_pretrained("k710")
    server.shutdown()
    server.server_close()
    cached = pretrained.load_pretrained("k710")
    np.testing.assert_array_equal(cached.variables["params"]["balance"], source.variables["params"]["balance"])
    assert cached.spec.classes == () and not list(tmp_path.rglob("*.pth"))
