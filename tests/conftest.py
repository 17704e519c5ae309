import json
import os
from pathlib import Path

import jax
import pytest
from hypothesis import settings

from mffl_jax.weights.folder import save_model
from tests.colour_model import colour_model
from tests.support import picture, save_video

jax.config.update("jax_num_cpu_devices", 2)
# Tiny models spend their time in the compiler. Programs that tests start inherit this.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    """No test reads or writes the user's own caches and datasets."""
    root = tmp_path_factory.mktemp("home")
    os.environ.update(MFFL_CACHE_DIR=str(root / "cache"), TFDS_DATA_DIR=str(root / "datasets"))


@pytest.fixture(scope="session")
def shared():
    """Real sample files, which are no part of the repository."""
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("needs the sample files in ../shared")
    return folder


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Options for a run of a few seconds, on 12 training clips, 3 for validation and 7 for testing."""
    root = tmp_path_factory.mktemp("tiny")
    for seed, split in enumerate(["train"] * 12 + ["val"] * 3 + ["test"] * 7):
        frame = picture(seed) // 2
        frame[..., seed % 3] += 100
        save_video(root / split / ("normal", "fire", "smoke")[seed % 3] / f"{seed}.mp4", [frame, frame // 2] * 3)
    settings = {
        **{"data.name": "folder", "data.source": root, "data.size": 16, "data.num_frames": 2, "data.augment": "paper"},
        **{"model.width": 16, "model.heads": 2, "model.depth": 1, "model.mffl_blocks": 0},
        **{"train.batch_size": 4, "train.epochs": 4, "eval.batch_size": 4},
    }
    return [f"--config.{field}={value}" for field, value in settings.items()]


@pytest.fixture
def mffl(capsys):
    """Runs the program in this process; returns its exit code, stdout and stderr."""
    from mffl_jax.main import main

    def run(*arguments):
        capsys.readouterr()
        code = main([str(argument) for argument in arguments])
        return code, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    save_model(folder := tmp_path_factory.mktemp("model") / "colours", colour_model())
    return folder


@pytest.fixture
def predict(mffl, model):
    def run(*arguments, output="--json", code=0):
        result = mffl("predict", *arguments, "--model", model, output)
        assert result[0] == code, result
        return [json.loads(line) for line in result[1].splitlines()]

    return run


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _no_skips((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _no_skips((yield))


def _no_skips(report):
    """CI names the tools that it has installed, and a test that is skipped for lack of one fails."""
    if report.skipped and any(
        tool in str(report.longrepr[2]) for tool in os.environ.get("MFFL_TEST_TOOLS", "").split()
    ):
        report.outcome, report.longrepr = "failed", report.longrepr[2]
    return report
