import functools
import json
from pathlib import Path

import pytest

from mffl_jax.experiments.sweep import plan
from mffl_jax.models import count_parameters
from mffl_jax.training.start import model_spec
from mffl_jax.weights.spec import ModelSpec
from tests.support import CLASSES, ROOT


@functools.cache
def parameters(description):
    return count_parameters(ModelSpec.from_json(json.loads(description)).shapes())


def millions(run):
    return parameters(json.dumps(model_spec(run.config, CLASSES).to_json())) / 1e6


@pytest.mark.parametrize("name", sorted(path.stem for path in (ROOT / "configs/sweeps").glob("*.py")))
def test_every_row_loads_and_builds_its_own_model(name):
    rows = [(row, runs) for row, runs in plan(name, Path("unused")).runs if runs]
    assert all(millions(runs[0]) > 0 for _, runs in rows)
    folders = [(run.folder.path, row.second_look) for row, runs in rows for run in runs]
    assert len(set(folders)) == len(folders) > 1


def test_table_5s_parameter_column():
    counts = [millions(runs[0]) for _, runs in plan("mfflnet_table5", Path("unused")).runs]
    assert counts == pytest.approx([92.56, 95.94, 99.32, 89.18, 102.7, 106.08, 112.84, 119.6, 126.36], abs=0.01)


def test_tables_share_their_runs():
    def folders(name):
        return {run.folder.path for _, runs in plan(name, Path("unused")).runs for run in runs}

    assert folders("mfflnet_table4") < folders("mfflnet_table7")
    assert len(folders("mfflnet_table4") & folders("mfflnet_table6") & folders("recipes")) == 3
    assert len(folders("bcfsnet_table2") & folders("bcfsnet_table6") & folders("bcfsnet_figures8_9")) == 3
    assert len(folders("mfflnet_table8")) == 5 * 3
