"""What each release stored still opens. tests/stored has a tiny run of each, on synthetic clips, with its dataset."""

import contextlib
import shutil
import subprocess
import sys

import numpy as np
import pytest

from mffl_jax.config import load_config
from mffl_jax.datasets.dataset import open_dataset
from mffl_jax.errors import UserError
from mffl_jax.evaluation.report import read_metrics, read_predictions
from mffl_jax.experiments.sweep import plan
from mffl_jax.monitoring.event_store import Store
from mffl_jax.run_folder import RunFolder
from tests import first_format
from tests.support import ROOT


@pytest.fixture(params=sorted((ROOT / "tests/stored").iterdir()), ids=lambda path: path.name)
def run(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "stored"))
    return tmp_path / "stored/run"


def test_a_stored_model_gives_its_stored_report_on_its_stored_dataset(run, mffl, tmp_path):
    assert mffl("eval", run, "--out", tmp_path / "again")[0] == 0
    stored, again = read_predictions(run / "report/test"), read_predictions(tmp_path / "again")
    assert again.names == stored.names
    np.testing.assert_allclose(again.probabilities, stored.probabilities, atol=1e-4)


SETTINGS = [
    *(f"--config.data.{field}" for field in ("name=folder", "source=dataset", "size=16", "num_frames=2")),
    *(f"--config.model.{field}" for field in ("width=6", "heads=2", "depth=2", "mffl_blocks=1")),
    *("--config.train.batch_size=2", "--config.train.epochs=2"),
]


FIRST = pytest.mark.parametrize("run", [ROOT / "tests/stored/0.1.0"], indirect=True, ids=["0.1.0"])


@pytest.mark.parametrize("run", [ROOT / "tests/stored/0.2.0"], indirect=True, ids=["0.2.0"])
def test_a_stored_average_resumes_and_stored_events_still_wait(run, mffl):
    """The run's last checkpoint was removed, so its last step is taken again."""
    folder = RunFolder(run)
    losses, stored = [row["loss"] for row in folder.read_history()], read_predictions(folder.report())
    folder.set_status(finished=False)
    settings = [*SETTINGS, "--config.train.ema=0.9", "--config.model.dropout=0"]
    code, _, err = mffl("train", "--config", "demo", *settings, "--workdir", folder.path)
    assert code == 0 and "steps 5 to 6" in err
    assert [row["loss"] for row in folder.read_history()] == pytest.approx(losses, 1e-4)
    np.testing.assert_allclose(read_predictions(folder.report()).probabilities, stored.probabilities, atol=1e-4)
    assert Store(run.with_name("state")).waiting("a receiver") == [{"event": "offline", "id": "1", "source": "yard"}]


@FIRST
def test_a_stored_checkpoint_takes_its_last_step_as_its_release_did(run, mffl):
    (run / "run.json").write_text((run / "run.json").read_text().replace("true", "false"))
    assert (
        "kernel_sizes"
        in mffl("train", "--config", "demo", *SETTINGS, "--config.model.kernel_sizes=3", "--workdir", run)[2]
    )
    # Releases draw other dropout masks, so the expected losses are 0.1.0's from this checkpoint without dropout.
    notes = run / "checkpoints/5/_CHECKPOINT_METADATA"
    notes.write_text(notes.read_text().replace('"dropout": 0.1', '"dropout": 0.0'))
    code, _, err = mffl("train", "--config", "demo", *SETTINGS, "--workdir", run)
    assert code == 0 and "steps 5 to 6" in err
    assert [row["loss"] for row in RunFolder(run).read_history()[-2:]] == pytest.approx([1.1180503, 1.0971107], 1e-5)


@FIRST
def test_a_sweep_finds_its_stored_run_whatever_the_runs_name(run, mffl, tmp_path):
    shutil.copytree(run, stored := tmp_path / "sweeps/runs/folder-mfflnet-seed220-0123456789")
    _, out, _ = mffl("sweep", "demo", *SETTINGS, "--only", "MFConv3D", "--workdir", tmp_path / "sweeps", "--dry-run")
    assert out.split()[-2:] == ["finished", str(stored)]


def test_the_imports_that_release_0_1_0_documented_still_work():
    script = """
import mffl_jax.data.builder
from mffl_jax.data import layouts
from mffl_jax.data.builder import BuildOptions, FireBuilder
from mffl_jax.data.manifest import STANDARD_CLASSES, Example, class_name, split_name
from mffl_jax.experiments.table import BCFSNET_COLUMNS, Row, Sweep, comparison_sweep
from mffl_jax.inference.predict import Detector
from mffl_jax.media.finding import find_files, media_files
assert Detector is mffl_jax.Detector and layouts.Example is Example and mffl_jax.data.builder.FireBuilder is FireBuilder
"""
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)


@pytest.mark.parametrize("make", first_format.DIGESTS)
def test_a_source_is_labelled_and_split_again_as_its_run_found_it(make, tmp_path):
    data, digest = load_config("finetune", [f"--config.data.source={make(tmp_path)}"]).data, first_format.DIGESTS[make]
    assert open_dataset(data, [digest]).digest == digest
    with contextlib.suppress(UserError):
        assert open_dataset(data).digest != digest


@FIRST
def test_a_stored_run_keeps_a_split_that_leaks_and_so_does_the_rest_of_its_sweep(run, mffl, tmp_path):
    source, digest = first_format.mirrored(tmp_path / "source"), first_format.DIGESTS[first_format.mirrored]
    run = shutil.copytree(run, tmp_path / "sweeps/runs/any")
    before = RunFolder(run).status["dataset"]
    for file in (run / "run.json", run / "model/model.json", run / "config.json"):
        file.write_text(
            file.read_text().replace(before, digest).replace('"source": "dataset"', f'"source": "{source}"')
        )
    settings = [*SETTINGS, f"--config.data.source={source}"]
    assert mffl("eval", run, "--out", tmp_path / "report")[0] == 0
    assert read_metrics(tmp_path / "report")["dataset"]["digest"] == digest
    for _ in range(2):  # the first rewrites run.json
        assert mffl("train", "--config", "demo", *settings, "--workdir", run)[0] == 0
    assert [list(runs[0].kept) for _, runs in plan("demo", tmp_path / "sweeps", settings).runs] == [[digest]] * 3

    (source / "fire/1.ppm").unlink()
    code, _, err = mffl("train", "--config", "demo", *settings, "--workdir", run)
    assert code == 2 and "dataset has changed" in err
    assert mffl("train", "--config", "demo", *settings, err.split()[-1], "--workdir", run)[0] == 0
