"""TimeSformer, VideoSwin, MViTv2 and I3D: their outputs, their checkpoints, and how a config chooses them."""

import json

import jax
import numpy as np
import pytest
import safetensors.numpy

from benchmarks import formula
from mffl_jax.config import load_config
from mffl_jax.errors import UserError
from mffl_jax.experiments.benchmark import multiply_adds
from mffl_jax.experiments.sweep import plan
from mffl_jax.inference.classifier import Classifier
from mffl_jax.models import count_parameters
from mffl_jax.models.fast.comparison import relative_error
from mffl_jax.training.start import model_spec, starting_model
from mffl_jax.weights import pretrained
from mffl_jax.weights.baseline_names import NAMINGS
from mffl_jax.weights.convert import convert
from mffl_jax.weights.export import export_pytorch
from mffl_jax.weights.folder import load_model, save_model
from mffl_jax.weights.torch_names import holds_no_weights, to_torch
from tests.support import CLASSES, SMALL_VIT, apply, random_clips, random_model, spec_of

TIMESFORMER = {"frames": 3, "size": 16, "width": 128, "depth": 2, "heads": 2, "patch_size": 8}
SMALL = {
    "timesformer": TIMESFORMER,
    "timesformer_divided": TIMESFORMER,
    "videoswin": {"frames": 17, "size": 34, "channels": 8, "head_width": 4, "stages": (2, 1, 1, 1)},
    "mvitv2": {"frames": 4, "size": 64, "channels": 8, "head_width": 4, "stages": (1, 1, 1, 1), "table_size": (4, 16)},
    "i3d": {"frames": 16, "size": 32, "channels": 4, "stages": (1, 2, 1, 2)},
}
# From `python -m benchmarks.references small`: the library's names and shapes, and its logits for the first clip.
RECORDED = {
    ("timesformer", "MMAction2"): ("fd059724", [0.39272, 0.94885, 0.3322, 1.26007]),
    ("timesformer", "transformers"): ("8568a68e", [-0.91098, 0.68544, 0.62394, 1.94409]),
    ("timesformer_divided", "MMAction2"): ("9bc01b96", [-1.42888, 0.49953, 1.04977, 0.94046]),
    ("timesformer_divided", "transformers"): ("7f1f62c8", [-1.49602, 0.54041, 0.94739, 1.12497]),
    ("videoswin", "MMAction2"): ("9738d44e", [-0.66421, 0.11491, 0.53917, -0.18081]),
    ("videoswin", "torchvision"): ("035ff67d", [-0.79897, -0.85301, -0.02439, -1.63609]),
    ("mvitv2", "MMAction2"): ("e570519a", [-0.10221, 0.15127, 0.53256, 0.16261]),
    ("mvitv2", "torchvision"): ("9e385991", [0.97629, -0.9234, -1.05445, -0.34988]),
    ("i3d", "MMAction2"): ("de59e139", [-0.85635, -0.00221, 0.3756, 0.24859]),
}


def configured(*settings, base="fsvr"):
    return load_config(base, [f"--config.{setting}" for setting in settings])


def library_tensors(name, library):
    shorter_tables = {"table_size": (2, 16)} if (name, library) == ("mvitv2", "torchvision") else {}
    model = random_model(spec_of(name, tuple("abcd"), **SMALL[name] | shorter_tables))
    tensors = to_torch(model.variables, NAMINGS[name][library])
    return {key: formula.weight(key, value.shape) for key, value in tensors.items() if not holds_no_weights(key)}


def saved(folder, tensors):
    safetensors.numpy.save_file(tensors, file := folder / "weights.safetensors")
    return file


@pytest.mark.parametrize(("name", "library"), RECORDED)
def test_a_librarys_checkpoint_gives_that_librarys_logits_and_exports_under_mmaction2s_names(tmp_path, name, library):
    (layout, logits), tensors = RECORDED[name, library], library_tensors(name, library)
    assert formula.layout(tensors) == layout
    model = convert(saved(tmp_path, tensors), tuple("abcd")).model
    clips = formula.clips(SMALL[name]["frames"], SMALL[name]["size"])
    # One library's file runs as written, and the other's with the fast forms.
    forward = jax.jit(lambda *arguments: apply(model.spec.network(), library == "MMAction2", *arguments))
    np.testing.assert_allclose(forward(model.variables, clips)[0], logits, atol=2e-5)
    if library == "MMAction2":
        export_pytorch(model, file := tmp_path / "export.safetensors")
        assert {key for key in safetensors.numpy.load_file(file) if not holds_no_weights(key)} == set(tensors)
        again = convert(file).model
        assert again.spec == model.spec and relative_error(again.variables, model.variables) == 0


@pytest.mark.parametrize(
    ("name", "millions", "operations"), [("mvitv2", 50.92, 185), ("videoswin", 87.64, 282), ("timesformer", 85.80, 563)]
)
def test_the_default_sizes_give_table_9(name, millions, operations):
    spec = model_spec(configured(f"model.name={name}"), CLASSES)
    assert round(count_parameters(spec.shapes()) / 1e6, 2) == millions
    assert 2 * multiply_adds(spec) / 1e9 == pytest.approx(operations, rel=0.005)


def test_sizes_shrink_with_the_configs_vit_unless_they_are_given():
    def sizes(*settings):
        options = model_spec(configured(*settings, base="demo"), CLASSES).options
        return options["channels"], options["stages"]

    # The demo's ViT has a sixteenth of ViT-B's width and a quarter of its depth.
    assert sizes("model.name=videoswin") == (8, (1, 1, 5, 1))
    assert sizes("model.name=i3d", "model.width=768", "model.depth=12") == (64, (3, 4, 6, 3))
    assert sizes("model.name=mvitv2", "model.channels=96", "model.stages=1,2,11,2") == (96, (1, 2, 11, 2))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["model.name=videoswin"], "k710 are for a ViT.*k400 for its own"),
        (["model.name=i3d", "init.weights=timm/vit_tiny_patch16_224.augreg_in21k"], "are for a ViT"),
        (["model.name=mvitv2", "init.weights=none", "model.stages=1,0"], "one to four counts"),
        (["model.name=i3d", "init.weights=none", "model.channels=-8"], "at least 1"),
        (["model.name=timesformer", "init.weights=none", "model.drop_path=1"], "below 1"),
        (["model.stages=1,1"], "no config field model.stages"),
        (["model.name=resnet50"], "outdoor_fire"),
    ],
)
def test_a_choice_that_cannot_work_is_refused_before_any_download(settings, message):
    with pytest.raises(UserError, match=message):
        starting_model(configured(*settings), CLASSES)


def test_k400_is_each_networks_own_file_whose_sizes_the_run_takes(tmp_path, monkeypatch):
    asked, file = [], saved(tmp_path, library_tensors("videoswin", "MMAction2"))
    monkeypatch.setattr(pretrained, "_download", lambda url, _: asked.append(url) or file)
    monkeypatch.setenv("MFFL_CACHE_DIR", str(tmp_path))
    settings = ("model.name=videoswin", "init.weights=k400", "data.size=32")
    options = starting_model(configured(*settings), CLASSES).spec.options
    assert [options[f] for f in ("channels", "stages", "head_width", "input_scaling")] == [
        8,
        (2, 1, 1, 1),
        4,
        "imagenet",
    ]
    with pytest.raises(UserError, match=r"do not fit .*model.channels=8, model.stages=\(2, 1, 1, 1\)"):
        starting_model(configured(*settings, "model.channels=16"), CLASSES)
    with pytest.raises(UserError, match="are for videoswin, and do not fit mfflnet"):
        starting_model(configured(f"init.weights={file}"), CLASSES)
    assert len(asked) == 1 and "swin-base" in asked[0]


def test_timesformer_starts_from_any_vit_and_computes_what_that_did(tmp_path):
    options = SMALL_VIT | {"mffl_blocks": ()}
    save_model(tmp_path / "m", source := random_model(spec_of(classes=(), frames=2, **options)))
    settings = ("model.name=timesformer_divided", f"init.weights={tmp_path / 'm'}", "data.size=16", "data.num_frames=2")
    start = starting_model(configured(*settings), CLASSES)
    params, stills = start.variables["params"], random_clips(2, 1).repeat(2, axis=1)
    assert relative_error(params["temporal_1"]["qkv"], params["attention_1"]["qkv"]) == 0
    ours = jax.jit(start.spec.network().clone(num_classes=0).apply)(start.variables, stills)
    np.testing.assert_allclose(ours, jax.jit(source.spec.network().apply)(source.variables, stills), atol=1e-5)


def test_a_divided_timesformer_converts_for_other_frames_and_a_joint_one_is_refused(tmp_path):
    tensors = library_tensors("timesformer_divided", "MMAction2")
    longer = convert(saved(tmp_path, tensors), frames=7).model.variables["params"]["frame_positions"]
    # The rows that PyTorch's nearest interpolation takes.
    np.testing.assert_array_equal(longer, tensors["backbone.time_embed"][0, [0, 0, 0, 1, 1, 2, 2]])
    joint = library_tensors("timesformer", "MMAction2") | {"backbone.time_embed": tensors["backbone.time_embed"]}
    with pytest.raises(UserError, match="joint attention"):
        convert(saved(tmp_path, joint))


def test_stochastic_depth_drops_whole_branches_at_its_rate():
    sizes = ("model.channels=8", "model.stages=2", "data.size=4", "data.num_frames=2", "model.dropout=0")
    model = random_model(model_spec(configured("model.name=videoswin", "model.drop_path=0.25", *sizes), CLASSES))
    clips = random_clips(1, 2, 4).repeat(2000, axis=0)
    logits = jax.jit(lambda: model.spec.network().apply(model.variables, clips, True, rngs=jax.random.key(0)))()
    # The first block is never dropped, and the second has two branches.
    shares = np.unique(np.round(logits[:, 0], 3), return_counts=True)[1] / 2000
    assert sorted(shares) == pytest.approx([1 / 16, 3 / 16, 3 / 16, 9 / 16], abs=0.03)


def test_only_methods_with_no_public_definition_stay_quoted(tmp_path):
    tables = ("mfflnet_table4", "mfflnet_table7", "mfflnet_table8", "bcfsnet_table2")
    quoted = {row.label for name in tables for row, runs in plan(name, tmp_path, seeds=1).runs if not runs}
    assert quoted == {"LGAE, 32 frames", "MVMNet", "DarkC-DCN", "Transformer", "TransFire"}


@pytest.mark.slow
@pytest.mark.parametrize("name", [*SMALL, "densenet121", "resnet50", "xception", "inceptionv3", "efficientnetb0"])
def test_each_baseline_trains_in_a_sweep_and_exports(mffl, tiny, tmp_path, name):
    (tmp_path / "one.py").write_text(
        "from mffl_jax.experiments.sweep_definition import *\n"
        f"def get_sweep(): return Sweep('T', {'demo' if name in SMALL else 'bowfire'!r}, "
        f"[Row('A', {{'model.name': {name!r}}})], seeds=1)"
    )
    images = [*(s for s in tiny if ".model." not in s), "--config.data.size=75", "--config.data.num_frames=1"]
    settings = [*(tiny if name in SMALL else images), "--config.train.epochs=1"]
    code, _, err = mffl("sweep", tmp_path / "one.py", "--workdir", tmp_path / "w", *settings)
    assert code == 0, err
    (run,) = tmp_path.glob("w/runs/*")
    assert json.loads((run / "model/model.json").read_text())["architecture"] == name
    for kind in ("stablehlo", "pytorch"):
        assert mffl("export", run, "--format", kind, "--out", tmp_path / kind)[0] == 0
    model = load_model(run)
    assert relative_error(convert(tmp_path / "pytorch").model.variables, model.variables) == 0
    clips = random_clips(3, model.spec.preprocessing.num_frames, model.spec.preprocessing.size)
    exported = jax.export.deserialize(bytearray((tmp_path / "stablehlo").read_bytes()))
    np.testing.assert_allclose(exported.call(clips), Classifier(model)(clips), atol=1e-4)
