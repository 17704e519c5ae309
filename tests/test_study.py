"""A researcher's own study: the Python API, the training fields, folds, previews and TFDS's own interface."""

import asyncio
import json
import linecache
import shutil
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
from PIL import Image

import mffl_jax
from mffl_jax import Detector, UserError, load_config, load_model
from mffl_jax.datasets.dataset import open_dataset
from mffl_jax.datasets.pipeline import training_batches
from mffl_jax.evaluation.evaluate import Predictions
from mffl_jax.run_folder import RunFolder
from mffl_jax.training import checkpoints, selection, start
from mffl_jax.weights.folder import describe_model, save_model
from tests.support import CLASSES, ROOT, SMALL_VIT, picture, random_model, save_image, save_video, spec_of

CELLS = [
    "import flax.linen as nn\nimport jax.numpy as jnp\nSCALE = 255\nx = object()",
    "def colours(clips):\n    return jnp.mean(clips / SCALE, axis=(1, 2, 3))",
    """
class Net(nn.Module):
    num_classes: int
    width: int = 8

    @nn.compact
    def __call__(self, clips, train):
        x = nn.tanh(nn.Dense(self.width)(colours(clips)))
        return nn.Dense(self.num_classes)(x)
""",
]


def notebook(cells):
    """Runs them as IPython does: their source is in the line cache, and in no file."""
    scope = {"__name__": "__main__"}
    for cell in cells:
        name = f"<cell {hash(cell)}>"
        linecache.cache[name] = (len(cell), None, cell.splitlines(keepends=True), name)
        exec(compile(cell, name, "exec"), scope)
    return scope


@pytest.fixture
def config(tiny):
    config = load_config("demo", tiny)
    config.model.name = notebook(CELLS)["Net"]
    return config


def test_a_notebooks_class_trains_evaluates_predicts_arrays_and_embeds(config, tmp_path):
    config.model.width = 5
    config.train.update(learning_rate=0.1, epochs=12, ema=0.5)

    async def cell():  # a notebook's event loop is already running
        return mffl_jax.train(config, str(tmp_path / "run"))

    metrics = asyncio.run(cell())
    assert metrics["accuracy"] == mffl_jax.evaluate(tmp_path / "run", trust_code=True)["accuracy"] > 0.8
    detector, green = Detector(tmp_path / "run", trust_code=True), np.full((32, 32, 3), (50, 170, 50), np.uint8)
    (from_file,), (from_array,) = detector.predict(save_image(tmp_path / "a.png", green)), detector.predict(green)
    assert from_array.label == "fire" and from_array.probabilities == from_file.probabilities
    assert [result.end for result in detector.predict(np.stack([green] * 8), rate=2)] == [2, 4]
    hidden = load_model(tmp_path / "run", trust_code=True).variables["params"]["Dense_0"]
    np.testing.assert_allclose(
        detector.embed(green), [np.tanh(green[0, 0] / 255 @ hidden["kernel"] + hidden["bias"])], atol=1e-5
    )
    assert len(hidden["bias"]) == 5
    for wrong, message in ((green / 255, "uint8"), (np.stack([green] * 2), "rate=")):
        with pytest.raises(UserError, match=message):
            list(detector.predict(wrong))


def test_a_class_that_uses_an_array_of_its_notebook_is_refused():
    scope = notebook([*CELLS, "SCALE = jnp.ones(3)"])
    with pytest.raises(UserError, match="uses the variable SCALE"):
        load_config("demo", {"model.name": scope["Net"]})


def test_values_that_were_assigned_in_python_are_checked(config, tmp_path):
    config.train.ema = 1.0
    with pytest.raises(UserError, match=r"train\.ema is 1"):
        mffl_jax.train(config, tmp_path)


@pytest.mark.parametrize(("metric", "best"), [("accuracy", 1), ("balanced_accuracy", 2), ("loss", 3)])
def test_the_metric_chooses_the_model_and_patience_ends_the_run(config, tmp_path, monkeypatch, metric, best):
    """Of four normal examples and a fire, epoch 1 misses the fire, and 2 and 3 have two false alarms."""
    epochs = iter([[0, 0, 0, 0, 0], [0, 0, 1, 1, 1], [0.1, 0.1, 0.6, 0.6, 0.4], *[[1, 1, 1, 1, 0]] * 9])

    def scripted(*_, **__):
        fire = np.array(next(epochs))
        return Predictions("", CLASSES, [], np.array([0, 0, 0, 0, 1]), np.c_[1 - fire, fire, 0 * fire], [])

    monkeypatch.setattr(selection, "predict_split", scripted)
    config.train.update(select_by=metric, patience=2, epochs=9)
    mffl_jax.train(config, tmp_path)
    assert describe_model(tmp_path)["notes"]["step"] == 3 * best
    assert RunFolder(tmp_path).read_history()[-1]["step"] == 3 * (best + 2)


def test_a_start_that_works_is_not_replaced_by_a_model_that_only_ties(tiny, tmp_path, monkeypatch):
    options = {"depth": 1, "mffl_blocks": (), "prompts_per_class": (1, 1, 1)}
    save_model(tmp_path / "start", random_model(spec_of(frames=2, **SMALL_VIT | options)))
    surer = iter([0.6, 0.9])
    monkeypatch.setattr(
        selection,
        "predict_split",
        lambda *_, **__: Predictions("", CLASSES, [], np.array([0]), np.array([[next(surer), 0, 0]]), []),
    )
    config = load_config("demo", [*tiny, f"--config.init.weights={tmp_path / 'start'}", "--config.train.epochs=1"])
    mffl_jax.train(config, tmp_path / "run")
    assert describe_model(tmp_path / "run")["notes"]["step"] == 0


def test_the_average_is_the_model_that_is_kept(config, tmp_path):
    config.train.update(ema=0.9, epochs=1)
    mffl_jax.train(config, tmp_path)
    state = checkpoints.load_newest(RunFolder(tmp_path))[1]
    kept = load_model(tmp_path, trust_code=True).variables["params"]["Dense_0"]["kernel"]
    assert (kept == state["average"]["params"]["Dense_0"]["kernel"]).all()
    assert (kept != state["params"]["Dense_0"]["kernel"]).any()


def test_without_the_finder_a_run_starts_from_the_prompts_alone(tiny, monkeypatch):
    options = SMALL_VIT | {"mffl_blocks": (), "prompts_per_class": (1, 1, 1)}
    for name, block in (("prompt_model", 0), ("prompts_alone", None)):
        source = random_model(spec_of(**options, finder_block=block))
        monkeypatch.setattr(start, name, lambda _, source=source: source)
    small = {"data.size": 16} | {f"model.{name}": value for name, value in SMALL_VIT.items()}
    heads = [
        start.starting_model(load_config(name, small), CLASSES).variables["params"]["head"]
        for name in ("finetune", "fsvr_improved")
    ]
    assert ["finder" in head for head in heads] == [True, False]


def test_balance_draws_a_rare_class_as_often_as_a_common_one(tmp_path):
    for seed in range(10):
        save_image(tmp_path / "train" / ("fire" if seed < 2 else "normal") / f"{seed}.png", picture(seed))
    data = load_config("outdoor_fire", {"data.name": "folder", "data.source": tmp_path, "data.size": 8}).data
    dataset = open_dataset(data)
    count = dataset.sizes["train"]
    for balance, share in ((False, dataset.counts["train"]["fire"] / count), (True, 0.5)):
        with closing(training_batches(dataset, data, 4 * count, range(1), 0, balance=balance)) as batches:
            assert next(batches)["labels"].mean() == share


def test_folds_of_a_cut_folder_keep_each_source_whole_and_are_pooled(mffl, tmp_path):
    rows = ["path,label,start,end,source"]
    for seed in range(12):
        frames = [picture(100 * seed + i // 4) // 2 + np.uint8([100 * (seed % 2), 0, 0]) for i in range(8)]
        save_video(tmp_path / f"{'abcdefghijkl'[seed]}.mp4", frames, rate=2)
        rows.append(f"{'abcdefghijkl'[seed]}.mp4,{CLASSES[seed % 2]},0,4,camera {seed // 2}")
    (tmp_path / "spans.csv").write_text("\n".join(rows))
    assert mffl("cut", tmp_path / "spans.csv", "--out", tmp_path / "clips")[0] == 0
    (tmp_path / "net.py").write_text("\n".join(CELLS))
    (tmp_path / "study.py").write_text(
        "from mffl_jax.experiments.sweep_definition import Row, Sweep\n"
        "get_sweep = lambda: Sweep('t', 'demo', [Row('Untrained', {'train.epochs': 0}), Row('Trained', {})], seeds=1)"
    )
    fields = {"data.source": tmp_path / "clips", "data.folds": 3, "model.name": f"{tmp_path}/net.py:Net"}
    flags = [f"--config.{field}={value}" for field, value in (fields | {"train.learning_rate": 0.1}).items()]
    code, out, _ = mffl("sweep", tmp_path / "study.py", "--workdir", tmp_path / "w", *flags)
    assert code == 0 and "Accuracy, pooled | p |" in out
    by_fold = [json.loads(path.read_text()) for path in tmp_path.glob("w/runs/*/report/test/metrics.json")]
    assert [[row["count"] for row in one["per_source"].values()] for one in by_fold] == [[4, 4]] * 6
    (pooled,) = (json.loads(path.read_text()) for path in tmp_path.glob("w/tables/*/pooled/2-trained/metrics.json"))
    assert pooled["count"] == 24 and sorted(pooled["per_source"]) == [f"camera {i}" for i in range(6)]


def test_a_preview_shows_the_training_frames(mffl, tmp_path):
    for seed in range(6):
        save_image(tmp_path / "d/train" / CLASSES[seed % 2] / f"{seed}.png", picture(seed) // 8 + np.uint8([0, 200, 0]))
    command = ["preview", "--config", "finetune", f"--config.data.source={tmp_path / 'd'}", "--out", tmp_path / "p.png"]
    assert mffl(*command)[0] == 0 and "already exists" in mffl(*command)[2]
    pixels = np.array(Image.open(tmp_path / "p.png").convert("RGB"))
    assert ((pixels[..., 1] > 190) & (pixels[..., 0] < 50)).mean() > 0.5


def test_tfds_builds_and_reads_by_its_own_interface_and_train_takes_the_build(tiny, config, tmp_path):
    shutil.copytree(config.data.source, tmp_path / "downloads/manual/fsvr")
    script = """
import tensorflow_datasets as tfds, tfds_builders
for name in ("fsvr", "lfvr", "bowfire", "outdoor_fire", "fire_smoke", "figlib", "folder"):
    info = tfds.builder(name, data_dir="empty").info
    assert info.description and (info.citation or name == "folder") and info.supervised_keys == ("original", "label")
splits = tfds.data_source("fsvr", data_dir=".")
assert {name: len(split) for name, split in splits.items()} == {"train": 12, "validation": 3, "test": 7}
names = tfds.builder("fsvr", data_dir=".").info.features["label"].names
for example in (splits["train"][0], splits["test"][0]):
    name = example["name"].decode()
    assert example["original"] == open(f"downloads/manual/fsvr/{name}", "rb").read()
    assert names[example["label"]] == name.split("/")[1]
"""
    subprocess.run(
        [sys.executable, "-c", f"import sys; sys.path.insert(0, {str(ROOT)!r}){script}"], cwd=tmp_path, check=True
    )
    config.data.source = str(tmp_path / "fsvr/1.0.0")
    assert mffl_jax.train(config, tmp_path / "run")["count"] == 7
