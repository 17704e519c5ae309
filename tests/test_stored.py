"""What each release stored still opens. tests/stored has a tiny run of each, on synthetic clips, with its dataset."""

import shutil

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


def test_a_stored_checkpoint_takes_its_last_step_again(run, mffl):
    *_, step, validation = RunFolder(run).read_history()
    (run / "run.json").write_text((run / "run.json").read_text().replace("true", "false"))
    data = [f"--config.data.{field}" for field in ("name=folder", "source=dataset", "size=16", "num_frames=2")]
    model = [f"--config.model.{field}" for field in ("width=6", "heads=2", "depth=2", "mffl_blocks=1")]
    train = ["--config.train.batch_size=2", "--config.train.epochs=2"]
    code, _, err = mffl("train", "--config", "demo", *data, *model, *train, "--workdir", run)
    assert code == 0 and "steps 5 to 6" in err
    assert [row["loss"] for row in RunFolder(run).read_history()[-2:]] == pytest.approx(
        [step["loss"], validation["loss"]], 1e-4
    )
