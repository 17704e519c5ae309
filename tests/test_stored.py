"""What each release stored still opens. tests/stored has a tiny run of each, on synthetic clips, with its dataset."""

import shutil
import subprocess
import sys

import numpy as np
import pytest

from mffl_jax.evaluation.report import read_predictions
from mffl_jax.run_folder import RunFolder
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
