import json
import shutil

import jax
import numpy as np
import pytest

import mffl_jax
from mffl_jax.config import load_config
from mffl_jax.run_folder import RunFolder
from mffl_jax.training.start import model_spec
from tests.support import CLASSES, OWN, picture, random_clips, save_video


def model_section(name, *settings):
    return load_config(name, [f"--config.model.{setting}" for setting in settings]).model


def test_a_networks_fields_become_config_fields_with_its_own_defaults():
    model = model_section("demo", f"name={OWN}:Net")
    assert (model.width, model.shape, model.extra, "depth" in model) == (6, (4, 4), None, False)
    model = model_section("demo", "width=24", f"name={OWN}:Net", "rate=0.5", "shape=2,2", "extra=3")
    assert (model.width, model.rate, model.shape, model.extra) == (24, 0.5, (2, 2), 3)


def test_a_config_file_sets_a_networks_fields_even_to_the_recipes_values(tmp_path):
    for lines, width in (("", 6), ("config.model.width = 768", 768)):
        (tmp_path / "c.py").write_text(
            "from mffl_jax.recipes import video_defaults\n"
            f"def get_config():\n config = video_defaults()\n config.model.name = '{OWN}:Net'\n {lines}\n return config"
        )
        assert model_section(tmp_path / "c.py").width == width


def test_subclasses_of_ours_keep_the_configs_settings():
    assert model_section("demo", f"name={OWN}:Doubled").width == 48
    config = load_config("finetune", [f"--config.model.block={OWN}:HalfMFFL", "--config.model.kernel_sizes=3"])
    block = model_spec(config, CLASSES).network().block()
    assert (block.zero_shortcut, block.kernel_sizes) == (True, (3,))


@pytest.mark.parametrize("role", ["name", "block"])
def test_own_modules_train_resume_evaluate_predict_and_export(role, tiny, mffl, tmp_path):
    file, run = shutil.copy(OWN, tmp_path / "mine.py"), tmp_path / "run"
    if role == "name":
        own = [f"--config.model.name={file}:Net", *(option for option in tiny if "config.model" not in option)]
    else:
        own = [f"--config.model.block={file}:Block", "--config.model.block_width=7", *tiny]
    train = ["train", "--config", "demo", *own, "--config.train.checkpoint_minutes=0", "--workdir", run]
    assert mffl(*train)[0] == 0

    losses = [row["loss"] for row in RunFolder(run).read_history()]
    shutil.rmtree(run / "checkpoints/12")
    RunFolder(run).set_status(finished=False)
    assert "steps 11 to 12" in mffl(*train)[2]
    assert [row["loss"] for row in RunFolder(run).read_history()] == losses
    file.write_text(file.read_text().replace("0.5", "0.4"))
    assert "your module's file differs" in mffl(*train)[2]

    # The folder's own copy serves, and only with the flag.
    file.unlink()
    copy, proof = next(run.glob("model/*.py")), tmp_path / "it ran"
    copy.write_text(f"{copy.read_text()}\nopen({str(proof)!r}, 'w').close()")
    video = save_video(tmp_path / "a.mp4", [picture(0)] * 4)
    commands = [
        ["eval", run, "--out", tmp_path / "report"],
        ["predict", video, "--model", run, "--annotate", tmp_path / "marked"],
        ["export", run, "--format", "stablehlo", "--out", tmp_path / "m.bin"],
        ["export", run, "--format", "pytorch", "--out", tmp_path / "m.safetensors"],
    ]
    assert all("--trust-code" in mffl(*command)[2] for command in commands) and not proof.exists()
    assert [mffl(*command, "--trust-code")[0] for command in commands] == [0] * 4 and proof.exists()
    convert = ["convert", tmp_path / "m.safetensors", "--out", tmp_path / "again"]
    assert [mffl(*convert)[0], mffl(*convert, "--trust-code")[0]] == [2, 0]

    model, clips = mffl_jax.load_model(tmp_path / "again", trust_code=True), random_clips(3, 2)
    exported = jax.export.deserialize(bytearray((tmp_path / "m.bin").read_bytes()))
    expected = jax.nn.softmax(model.spec.network().apply(model.variables, clips, False))
    np.testing.assert_allclose(exported.call(clips), expected, atol=1e-5)
    assert role == "name" or model.variables["params"]["mffl_0"]["Conv_0"]["bias"].shape == (7,)


def test_a_sweep_runs_own_modules_and_an_edit_gives_a_new_run(tiny, mffl, tmp_path):
    file = shutil.copy(OWN, tmp_path / "mine.py")
    (sweep := tmp_path / "table.py").write_text(
        "from mffl_jax.experiments.sweep_definition import Row, Sweep\n"
        f"rows = [Row('Net', {{'model.name': '{file}:Net', 'model.width': 3}})]\n"
        "get_sweep = lambda: Sweep('Mine', 'demo', rows, seeds=1)"
    )
    command = ["sweep", sweep, *(option for option in tiny if "config.model" not in option), "--workdir", tmp_path]
    assert "| Net | 1 |" in mffl(*command)[1]
    assert json.loads(next(tmp_path.glob("runs/*/model/model.json")).read_text())["options"]["width"] == 3
    assert "finished" in mffl(*command, "--dry-run")[1]
    file.write_text(file.read_text().replace("0.5", "0.4"))
    assert "to do" in mffl(*command, "--dry-run")[1]


@pytest.mark.parametrize(
    ("role", "body", "message"),
    [
        ("name", "def __call__(self, clips, train): ...", "num_classes"),
        ("name", "num_classes: int\n def __call__(self, clips): ...", "takes 2 positional arguments"),
        (
            "name",
            "num_classes: int\n def __call__(self, clips, train): return clips[:, 0, 0, 0, :2]",
            "[5, 2], not [5, 3]",
        ),
        ("name", "num_classes: int\n def __call__(self, clips, train): return clips.mean(9)", "line 4 of mine.py"),
        ("name", "def (", "SyntaxError"),
        ("block", "def __call__(self, x, train): return x[:, :1]", "gives [5, 1, 4, 4, 48], not [5, 8, 4, 4, 48]"),
        ("block", "def __call__(self, x, train): return (x, x) if train else x", "gives a tuple"),
    ],
)
def test_a_module_that_breaks_the_contract_gets_one_error_before_any_data(mffl, tmp_path, role, body, message):
    (tmp_path / "mine.py").write_text(f"import flax.linen as nn\nclass Mine(nn.Module):\n {body}\n")
    own, data = f"--config.model.{role}={tmp_path}/mine.py:Mine", "--config.data.source=absent"
    code, _, err = mffl("--config", "demo", own, data, "--workdir", tmp_path / "run")
    assert code == 2 and message in err and not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (f"demo --config.model.name={OWN}", "FILE.py:Class"),
        (f"demo --config.model.name={OWN}:Nett", "no flax.linen.Module named Nett"),
        ("demo --config.model.name=absent.py:Net", "absent.py cannot be read"),
        ("demo --config.model.block=Block", "FILE.py:Class"),
        (f"demo --config.model.name={OWN}:Net --config.model.depth=2", "no config field model.depth"),
        (f"demo --config.model.name=uniformerv2 --config.model.block={OWN}:Block", "has no MFFL"),
    ],
)
def test_a_wrong_reference_is_refused(mffl, arguments, message):
    code, _, err = mffl("config", *arguments.split())
    assert code == 2 and message in err
