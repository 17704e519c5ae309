"""Config files, sweep files, prompts files, and what the environment and the flags ask of the libraries."""

import huggingface_hub
import jax
import pytest

from mffl_jax import devices
from mffl_jax.config import load_config
from mffl_jax.errors import UserError
from mffl_jax.experiments.sweep import plan
from mffl_jax.weights.pretrained import clip_file
from mffl_jax.weights.prompt_model import read_prompts


def config_with(folder, *lines):
    (folder / "own.py").write_text(
        "import flax.linen as nn\nclass Net(nn.Module):\n    num_classes: int = 3\n    lag: int = 1\n"
    )
    body = "".join(f"    {line.replace('OWN', str(folder / 'own.py:Net'))}\n" for line in lines)
    (file := folder / "mine.py").write_text(
        f"from mffl_jax.recipes import *\ndef get_config():\n    c = video_defaults()\n{body}    return c\n"
    )
    return load_config(file)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("c.train.epoch = 3", "no config field train.epoch. Did you mean train.epochs"),
        ("c.data.update(num_frame=3)", "Did you mean data.num_frames"),
        ("c.epochs = 3", "Did you mean train.epochs"),
        ("c.data.learning_rate = 0.1", "Did you mean train.learning_rate"),
        ("c.training = dict(epochs=3)", "Did you mean train.epochs"),
        ("c.model.threshold = 0.3", "no config field model.threshold"),
        ("c.model.update(name='OWN', lags=2)", "Did you mean model.lag"),
        ("c.model.update(block='OWN', block_lags=2)", "Did you mean model.block_lag"),
        ("c.train.epochs = None", "train.epochs is None"),
    ],
)
def test_a_config_files_slip_is_refused_with_the_nearest_name(tmp_path, line, message):
    with pytest.raises(UserError, match=message):
        config_with(tmp_path, line)


def test_a_config_file_may_set_its_modules_fields_and_leave_others_out(tmp_path):
    assert config_with(tmp_path, "c.model.update(name='OWN', lag=2)").model.lag == 2
    assert config_with(tmp_path, "c.model.update(block='OWN', block_lag=2)").model.block_lag == 2
    config = config_with(tmp_path, "c.train = dict(epochs=3)", "del c.eval")
    assert (config.train.epochs, config.train.batch_size, config.eval.batch_size) == (3, 4, 0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("[Row('A', {})], {'F1': 'macro-f1'}", "Did you mean macro_f1"),
        ("[Row('A', {})], {'All': 'per_class'}", "The metrics are"),
        ("[Row('A', {})], ['accuracy']", "must map headings"),
        ("[Row('A', {}, '50.00')]", "one for each column"),
        ("[Row('A', {})], folds=(1, 1)", "folds different"),
    ],
)
def test_a_sweeps_slip_is_refused_when_it_is_planned(tmp_path, arguments, message):
    (file := tmp_path / "mine.py").write_text(
        f"from mffl_jax.experiments.sweep_definition import *\ndef get_sweep(): return Sweep('T', 'demo', {arguments})"
    )
    with pytest.raises(UserError, match=message):
        plan(str(file), tmp_path)


def test_prompts_are_read_as_notepad_saves_them_and_a_slip_is_refused(tmp_path):
    text = 'template = "{}!"\r\n[classes]\r\nno_smoke = ["café"]\r\nsmoke = ["smoke"]\r\n'
    (file := tmp_path / "a.toml").write_text(text, "utf-16")
    assert read_prompts(str(file)) == {"normal": ["café!"], "smoke": ["smoke!"]}
    file.write_text(text.replace("template", "Template"), "utf-8")
    with pytest.raises(UserError, match="the key 'Template'"):
        read_prompts(str(file))


@pytest.mark.parametrize("variable", ["TFDS_DATA_DIR", "MFFL_CACHE_DIR"])
def test_a_url_in_the_environment_is_refused_before_anything_is_written(mffl, tmp_path, monkeypatch, variable):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(variable, "gs://bucket/data")
    for command in (["train", "--config", "demo"], ["sweep", "demo"], ["build", "folder", "."]):
        code, _, err = mffl(*command)
        assert code == 2 and err.count(f"{variable} gs://bucket/data is a URL") == 1
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("coordinator", "bound"),
    [
        ("node0:1234", None),
        ("localhost:1234", "localhost:1234"),
        ("192.0.2.1:1", "192.0.2.1:1"),
        ("[::1]:1", "[::1]:1"),
    ],
)
def test_a_coordinator_given_by_name_does_not_listen_on_what_its_own_name_resolves_to(monkeypatch, coordinator, bound):
    asked = {}
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **options: asked.update(options))
    devices.join_hosts(coordinator, 2, 0)
    assert asked["coordinator_bind_address"] == bound


def test_clip_is_fetched_at_one_revision(monkeypatch):
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda repository, name, revision: revision)
    assert clip_file("tokenizer.json").name == "977e3dd0ec55ab8da155f2fbeb6b5f54948b6e3d"
