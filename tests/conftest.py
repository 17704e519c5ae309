import os
from pathlib import Path

import pytest
from hypothesis import settings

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


@pytest.fixture
def mffl(capsys):
    """Runs the program in this process; returns its exit code, stdout and stderr."""
    from mffl_jax.main import main

    def run(*arguments):
        capsys.readouterr()
        code = main([str(argument) for argument in arguments])
        return code, *capsys.readouterr()

    return run
