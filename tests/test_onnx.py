"""ONNX Runtime against our own forward path."""

import json

import numpy as np
import pytest
from scipy.special import softmax

from mffl_jax.inference.classifier import Classifier
from mffl_jax.inference.shipped import open_model
from mffl_jax.weights.folder import save_model
from tests.support import SMALL_VIT, random_clips, random_model, spec_of

pytest.importorskip("jax2onnx")
onnxruntime = pytest.importorskip("onnxruntime")


def compare(mffl, name, out, clips):
    assert mffl("export", name, "--format", "onnx", "--out", out)[0] == 0
    session, model = onnxruntime.InferenceSession(out), open_model(name)
    logits = np.concatenate([session.run(["logits"], {"clips": part})[0] for part in (clips[:1], clips[1:])])
    np.testing.assert_allclose(softmax(logits, axis=1), Classifier(model)(clips), atol=1e-4)
    return {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}


@pytest.mark.parametrize(("name", "frames"), [("mfflnet", 4), ("bcfsnet", 1)])
def test_the_papers_networks_run_at_any_batch_size(tmp_path, mffl, name, frames):
    save_model(tmp_path / "m", random_model(spec_of(name, frames=frames, **SMALL_VIT)))
    described = compare(mffl, tmp_path / "m", tmp_path / "m.onnx", random_clips(3, frames))
    assert described["classes"] == ["normal", "fire", "smoke"] and described["preprocessing"]["num_frames"] == frames


@pytest.mark.slow
def test_the_real_default_model(tmp_path, mffl):
    clips = np.random.default_rng(0).integers(0, 256, (3, 2, 7, 7, 3), np.uint8).repeat(32, 2).repeat(32, 3)
    compare(mffl, "default", tmp_path / "m.onnx", clips)
