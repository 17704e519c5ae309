import subprocess
import sys

import pytest

from mffl_jax.errors import redact
from mffl_jax.main import COMMANDS
from tests.support import ROOT


def test_help_imports_nothing_heavy():
    script = f"""
import contextlib, sys
from mffl_jax.main import main
for command in {[[], *([name] for name in COMMANDS)]}:
    with contextlib.suppress(SystemExit):
        main([*command, "--help"])
assert not {{"jax", "numpy", "cv2"}} & set(sys.modules)
"""
    out = subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True, capture_output=True, text=True).stdout
    assert out.count("usage: mffl") == len(COMMANDS) + 1


def test_overrides_take_spaces_tuples_and_both_forms(mffl):
    overrides = [
        "--config.data.source=my clips",
        "--config.model.mffl_blocks=8,9",
        "--config.train.epochs",
        "3",
        "--config.train.remat",
    ]
    lines = mffl("config", "fsvr", *overrides, "--config.data.classes=a,b")[1].splitlines()
    expected = ["data.source = 'my clips'", "model.mffl_blocks = (8, 9)", "train.epochs = 3", "train.remat = True"]
    assert {*expected, "data.classes = ('a', 'b')", "train.learning_rate = 2e-05"} <= set(lines)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("config fsvr --config.train.epoch=3", "Did you mean train.epochs?"),
        ("config fsvr --config.train.epochs=many", "train.epochs"),
        ("config fsvr --config.train.epochs", "train.epochs"),
        ("config fsvr --config.train.batch_size=0", "at least 1"),
        ("config fsvr --config.train.learning_rate=nan", "at least 0"),
        ("config fsvr --config.model.dropout=1", "model.dropout"),
        ("config fsvr --config.seed=99999999999999999999", "seed"),
        ("config fsvr --config.model.mffl_blocks=last", "model.mffl_blocks"),
        ("config fsvr --config.train.precision=half", "bfloat16"),
        ("config fsvr --config.model.kernel_sizes=3,4", "odd numbers"),
        ("config fsvr --config.model.kernel_sizes=3,3", "different"),
        ("config nothing", "fsvr"),
        ("config notes.txt", "must be Python"),
        ("--config finetune", "data.source"),
        ("--config demo --config.train.batch_size=3", "multiple of 2"),
        ("--config demo --hosts 2", "--coordinator"),
        ("--config demo --workdir notes.txt", "notes.txt"),
        ("--config demo --workdir gs://bucket/run", "gs://bucket/run is a URL"),
        ("--config finetune --config.data.source=s3://bucket/clips", "s3://bucket/clips is a URL"),
        ("sweep demo --workdir gs://bucket", "is a URL"),
        ("cut notes.txt --out gs://bucket/clips", "is a URL"),
        ("export . --format pytorch --out gs://bucket/a", "is a URL"),
        ("sweep mfflnet_table8 --config.data.fold=2 --dry-run", "data.fold would have no effect"),
        ("build fsvr . --lists notes.txt", "not data.lists"),
        ("build folder .", "a folder of images or videos for each class"),
        ("build fsvr notes.txt", "notes.txt"),
        ("build other .", "outdoor_fire"),
        ("eval .", "no model.json"),
        ("compare . .", "no report"),
        ("convert absent.pth --out m", "absent.pth"),
        ("convert . --out m", "directory"),
        ("export notes.txt --format pytorch --out m", "mffl convert"),
        ("cut notes.txt --out m", "no rows"),
        ("sweep demo --only nothing", "Baseline"),
        ("sweep bcfsnet_table8 --config.data.source=x", "--only"),
        ("predict a.mp4 --prompts notes.txt", "not TOML"),
        ("predict rtsp://user:secret@127.0.0.1/a", "mffl watch"),
        ("watch user:secret@127.0.0.1/a", "rtsp://"),
    ],
)
def test_a_mistake_gets_one_message(mffl, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("some words\n")
    code, out, err = mffl(*arguments.split())
    assert (code, out) == (2, "")
    assert message in err and "secret" not in err


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("model.name=bcfsnet", "outdoor_fire"),
        ("model.name=resnet", "resnet18"),
        ("model.heads=3", "do not divide"),
        ("model.mffl_blocks=4", "0 to 0"),
        ("data.size=20", "do not tile"),
        ("init.weights=k700", "k710"),
        ("train.freeze_trunk=True", "random weights"),
    ],
)
def test_a_model_that_cannot_be_built_says_why_and_leaves_the_folder_usable(mffl, tiny, tmp_path, setting, message):
    for seed in range(2):
        code, _, err = mffl(
            "--config", "demo", *tiny, f"--config.{setting}", f"--config.seed={seed}", "--workdir", tmp_path
        )
        assert code == 2 and message in err


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("rtsp://admin:p@ss/w#rd 1@10.0.0.2:554/a", "rtsp://10.0.0.2:554/a"),
        ("http://cam/video.cgi?user=a&pwd=secret&size=2", "http://cam/video.cgi?***"),
        ("rtsp://cam/user=a_password=secret_channel=1", "rtsp://cam/user=a_password=***"),
        ("http://cam/v?loginpas=se@cret", "http://***"),
        ("rtsp://admin:secretkey=@cam/s", "rtsp://cam/s"),
        ("rtsp://cam/user_admin_password_secret_1", "rtsp://cam/user_admin_password_***"),
        ("http://cam/v?x=se cr&et", "http://cam/v?***"),
    ],
)
def test_credentials_are_taken_out_of_urls(url, shown):
    assert redact(url) == shown
