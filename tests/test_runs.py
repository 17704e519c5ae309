"""Whole runs, as users start, stop and break them."""

import csv
import json
import os
import resource
import shutil
import signal
import socket
import time
from html.parser import HTMLParser
from types import SimpleNamespace

import jax
import numpy as np
import pytest

from mffl_jax.errors import UserError
from mffl_jax.evaluation.diagnosis import diagnose
from mffl_jax.evaluation.evaluate import Predictions
from mffl_jax.evaluation.report import read_predictions
from mffl_jax.main import main
from mffl_jax.media.reading import read_frames
from mffl_jax.run_folder import RunFolder
from mffl_jax.training import checkpoints, claim, loop
from mffl_jax.weights import storage
from mffl_jax.weights.folder import describe_model
from tests.support import CLASSES, finish, picture, save_image, save_video, start

EVERY_STEP = "--config.train.checkpoint_minutes=0"


@pytest.fixture(scope="module")
def train(tiny):
    return ["train", "--config", "demo", *tiny, "--workdir"]


@pytest.fixture(scope="module")
def finished(train, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run") / "left alone"
    assert main([*train, str(folder), EVERY_STEP]) == 0
    return folder


def probabilities(run):
    return read_predictions(run / "report/test").probabilities


def losses(run):
    return [row["loss"] for row in RunFolder(run).read_history() if row["split"] == "train"]


def wait_until(condition, process):
    while not condition():
        assert process.poll() is None, process.communicate()
        time.sleep(0.005)


def test_a_run_leaves_its_files_and_keeps_its_best_model(finished):
    assert RunFolder(finished).saved_steps() == [12, 11]
    assert (
        list(finished.glob("tensorboard/events.*"))
        and (finished / "report/test/confusion.png").read_bytes()[1:4] == b"PNG"
    )
    validation = [row for row in RunFolder(finished).read_history() if row["split"] == "validation"]
    assert [row["step"] for row in validation] == [3, 6, 9, 12]
    assert (
        describe_model(finished)["notes"]["step"]
        == max(validation, key=lambda row: (row["accuracy"], -row["loss"]))["step"]
    )
    metrics = json.loads((finished / "report/test/metrics.json").read_text())
    with (finished / "report/test/predictions.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert metrics["accuracy"] == np.mean([row["label"] == row["predicted"] for row in rows])
    assert all(row["name"].split("/")[1] == row["label"] for row in rows)


@pytest.mark.parametrize("batch", [1, 6, 32])
def test_seven_clips_count_seven_at_any_batch_size(finished, mffl, tmp_path, batch):
    code, out, _ = mffl("eval", finished, f"--config.eval.batch_size={batch}", "--out", tmp_path / "r")
    assert code == 0 and "on 7 examples" in out
    np.testing.assert_allclose(read_predictions(tmp_path / "r").probabilities, probabilities(finished), atol=1e-5)


def test_a_finished_run_is_left_alone_and_other_settings_are_refused(finished, train, mffl, tmp_path):
    before = {path: path.stat().st_mtime_ns for path in [*finished.glob("model/*"), *finished.glob("report/*/*")]}
    assert "on 7 examples" in mffl(*train, finished, "--config.data.workers=1")[1]
    code, _, err = mffl(*train, finished, "--config.seed=5", "--config.train.epochs=9")
    assert code == 2 and all(text in err for text in ("seed: 220 -> 5", "train.epochs: 4 -> 9", "--workdir"))
    other = shutil.copytree(json.loads((finished / "config.json").read_text())["data"]["source"], tmp_path / "data")
    assert mffl(*train, finished, f"--config.data.source={other}")[0] == 0
    next(other.glob("test/fire/*")).unlink()
    assert "dataset has changed" in mffl(*train, finished, f"--config.data.source={other}")[2]
    assert "on 6 examples" in mffl("eval", finished, f"--config.data.source={other}")[1]
    assert {path: path.stat().st_mtime_ns for path in before} == before
    shutil.copy(next(other.glob("train/fire/*")), other / "test/fire/moved.mp4")
    assert "trained or chosen on 1 of these 7" in mffl("eval", finished, f"--config.data.source={other}")[2]
    restart = [f"--config.data.source={other}", f"--config.init.weights={finished}"]
    assert "trained or chosen on 1" in mffl(*train, tmp_path / "next", *restart)[2]
    shutil.rmtree(other / "train/fire")
    assert "each with training examples" in mffl(*train, tmp_path / "next", restart[0])[2]
    assert "is not a run" in mffl(*train, other)[2]
    with claim.locked(RunFolder(finished)):
        assert "Another process" in mffl(*train, finished)[2]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_stopped_run_ends_as_one_left_alone(finished, train, mffl, tmp_path, number):
    # As a terminal or a scheduler does, the signal goes to the data workers too.
    process = start(*train, tmp_path, EVERY_STEP, "--config.data.workers=1", devices=2, start_new_session=True)
    wait_until(lambda: RunFolder(tmp_path).saved_steps()[:1] >= [4], process)
    os.killpg(process.pid, number)
    _, err = finish(process, -number if number == signal.SIGKILL else 128 + number)
    newest = RunFolder(tmp_path).saved_steps()[0]
    assert newest < 12 and (number == signal.SIGKILL or f"after step {newest}." in err)
    code, _, err = mffl(*train, tmp_path)
    assert code == 0 and f"steps {newest} to 12" in err
    assert losses(tmp_path) == losses(finished)
    assert (probabilities(tmp_path) == probabilities(finished)).all()


def test_a_run_with_workers_ends_with_no_warning(train, tmp_path):
    _, err = finish(start(*train, tmp_path, "--config.data.workers=1", "--config.train.epochs=1", devices=2))
    assert "Warning" not in err


def unfinished_copy(finished, folder):
    shutil.copytree(finished, folder, ignore=shutil.ignore_patterns("report"))
    (folder / "run.json").write_text((folder / "run.json").read_text().replace("true", "false"))
    return folder


def test_a_damaged_checkpoint_is_reported_and_the_one_before_resumes_on_fewer_devices(finished, train, tmp_path):
    run = unfinished_copy(finished, tmp_path / "run")
    largest = max((path for path in (run / "checkpoints/12").rglob("d/*")), key=lambda path: path.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:100])
    (run / "metrics.jsonl").write_bytes(bytes(9) + b"\n" + (run / "metrics.jsonl").read_bytes() + b'{"step": 1')
    _, err = finish(start(*train, run, devices=1))
    assert "checkpoints/12 is damaged" in err and "on 1 x cpu: steps 11 to 12" in err
    assert losses(run) == pytest.approx(losses(finished), rel=1e-4)


@pytest.mark.parametrize(
    "error", [MemoryError(), OSError(5, "Input/output error"), ValueError("RESOURCE_EXHAUSTED: Too many open files")]
)
def test_a_checkpoint_that_could_not_be_read_is_not_taken_for_damaged(finished, tmp_path, monkeypatch, error):
    run, (context, load) = RunFolder(unfinished_copy(finished, tmp_path / "run")), storage._reader()

    def fail_on_the_newest(path):
        if path.name == "12":
            raise error
        return load(path)

    monkeypatch.setattr(storage, "_reader", lambda: (context, fail_on_the_newest))
    with pytest.raises(UserError, match="checkpoints/12, which is left as it is"):
        checkpoints.load_newest(run)
    assert run.saved_steps() == [12, 11]


def test_swapped_values_are_noticed(tmp_path):
    a, b = np.float32([1, 2, 3]), np.float32([4, 5, 6])
    for index, changed in enumerate([{"a": a[::-1].copy(), "b": b}, {"a": b, "b": a}]):
        storage.save(tmp_path / str(index), changed)
        with pytest.raises(storage.DamageError):
            storage.load(tmp_path / str(index), storage.checksum({"a": a, "b": b}))


def test_a_run_with_no_checkpoint_yet_is_not_overwritten(finished, train, mffl, tmp_path):
    run = unfinished_copy(finished, tmp_path / "run")
    shutil.rmtree(run / "checkpoints")
    code, _, err = mffl(*train, run, "--config.seed=5")
    assert code == 2 and "seed: 220 -> 5" in err
    assert losses(run) == losses(finished) and describe_model(run) == describe_model(finished)


def test_nohup_keeps_a_run_going_when_its_terminal_closes():
    previous = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        with loop._deferred_signals() as received:
            signal.raise_signal(signal.SIGHUP)
    finally:
        signal.signal(signal.SIGHUP, previous)
    assert not received


def test_eval_says_which_part_it_scored_and_can_score_all_from_the_files_themselves(finished, tiny, mffl, tmp_path):
    for seed in range(20):
        for folder in ("loose", "given/test"):
            save_image(tmp_path / folder / CLASSES[seed % 2] / f"{seed}.png", picture(500 + seed))

    def scored(folder, split):
        report = tmp_path / f"{folder}-{split}"
        _, out, _ = mffl(
            "eval", finished, f"--config.data.source={tmp_path / folder}", "--split", split, "--out", report
        )
        predictions = read_predictions(report)
        return out, predictions.probabilities[np.argsort(predictions.names)]

    assert "test split alone: 4 of the dataset's 20 examples" in scored("loose", "test")[0]
    out, whole = scored("loose", "all")
    assert "on 20 examples" in out and "alone" not in out
    np.testing.assert_allclose(whole, scored("given", "test")[1], atol=1e-6)
    assert (
        "trained or chosen on 15 of these 22"
        in mffl("eval", finished, *tiny[:2], "--split", "all", "--out", tmp_path / "own")[2]
    )


def test_a_model_knows_its_training_clips_in_other_bytes_and_after_export(finished, train, tiny, mffl, tmp_path):
    data, exported = shutil.copytree(tiny[1].partition("=")[2], tmp_path / "data"), tmp_path / "a.safetensors"
    frames = [frame.pixels() for frame in read_frames(data / "train/fire/1.mp4")]
    save_video(data / "test/fire/again.mp4", [picture(77), *(frame[:, ::-1] for frame in frames)])
    assert mffl("export", finished, "--format", "pytorch", "--out", exported)[0] == 0
    assert mffl("convert", exported, "--out", tmp_path / "back")[0] == 0
    for command in (
        ["eval", finished],
        ["eval", finished, "--split", "all"],
        ["eval", tmp_path / "back", "--config", "finetune"],
        [*train, tmp_path / "next", f"--config.init.weights={exported}"],
    ):
        code, _, err = mffl(*command, f"--config.data.source={data}")
        assert code == 2 and "trained or chosen on" in err and "test/fire/again.mp4" in err


def test_a_full_disk_keeps_what_was_saved(finished, train, mffl, tmp_path):
    run = unfinished_copy(finished, tmp_path / "run")
    shutil.rmtree(run / "checkpoints/12")
    previous = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (8000, previous[1]))
    try:
        process = start(*train, run, devices=2, restore_signals=False)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous)
    assert "Is the disk full?" in finish(process, 2)[1]
    assert RunFolder(run).saved_steps() == [11]
    assert mffl(*train, run)[0] == 0
    assert (probabilities(run) == probabilities(finished)).all()


def test_a_loss_that_is_not_finite_stops_the_run_and_is_never_saved(train, mffl, tmp_path):
    code, _, err = mffl(*train, tmp_path, EVERY_STEP, "--config.train.learning_rate=1e30")
    assert code == 2 and "not finite at step 2" in err
    assert RunFolder(tmp_path).saved_steps() == [1]


def test_running_out_of_memory_names_the_settings(train, mffl, tmp_path, monkeypatch):
    greedy = SimpleNamespace(lower=lambda *_: jax.numpy.ones(2**48).block_until_ready())
    monkeypatch.setattr(loop, "make_train_step", lambda *_: greedy)
    code, _, err = mffl(*train, tmp_path)
    assert code == 2 and "train.accumulation" in err and "train.remat" in err


def test_two_hosts_match_one(finished, train, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    hosts = [start(*train, tmp_path, "--coordinator", address, "--hosts", 2, "--host-index", i) for i in range(2)]
    outputs = [finish(host)[0] for host in hosts]
    assert ["on 7 examples" in output for output in outputs] == [True, False]
    assert losses(tmp_path) == pytest.approx(losses(finished), rel=1e-3)
    np.testing.assert_allclose(probabilities(tmp_path), probabilities(finished), atol=5e-3)


def test_image_runs_log_the_kept_share_compare_and_keep_names_as_text(tmp_path, mffl):
    classes = ("normal", "<b>x<", "=1+1", "$\\a$")
    for seed in range(16):
        save_image(
            tmp_path / "data" / ("train", "test")[seed // 8] / classes[seed % 4] / f"<b>{seed}.png", picture(seed)
        )
    options = [
        "--config",
        "bowfire",
        "--config.data.name=folder",
        f"--config.data.source={tmp_path / 'data'}",
        "--config.data.size=16",
    ]
    for run, epochs in (("a", 0), ("b", 2)):
        assert (
            mffl(
                *options, "--config.train.batch_size=4", f"--config.train.epochs={epochs}", "--workdir", tmp_path / run
            )[0]
            == 0
        )
    assert 0.3 < RunFolder(tmp_path / "b").read_history()[0]["kept_share"] < 0.9
    assert describe_model(tmp_path / "b")["notes"]["step"] == 4  # with no validation split, the last

    code, out, _ = mffl("compare", tmp_path / "a", tmp_path / "b", "--out", tmp_path / "pair.html")
    right = [(p := read_predictions(tmp_path / run / "report/test")).predicted == p.labels for run in "ab"]
    assert code == 0 and out.count(".png") == (right[0] != right[1]).sum()
    with (tmp_path / "b/report/test/predictions.csv").open() as file:
        cells = [cell for row in csv.reader(file) for cell in row]
    assert "'=1+1" in cells and not any(cell.startswith("=") for cell in cells)
    for page in (tmp_path / "b/report/test/report.html", tmp_path / "pair.html"):
        tags, parser = [], HTMLParser()
        parser.handle_starttag = lambda tag, attributes, tags=tags: tags.append(
            (tag, dict(attributes).get("src", "data:"))
        )
        parser.feed(page.read_text())
        assert all(tag != "b" and source.startswith("data:") for tag, source in tags)
    assert "&lt;b&gt;x&lt;" in (tmp_path / "b/report/test/report.html").read_text()


def test_mcnemars_test_matches_the_binomial_by_hand(finished, tmp_path, mffl):
    for run, wrong in (("a", 0), ("b", 6)):
        shutil.copytree(finished / "report/test", folder := tmp_path / run / "report/test")
        rows = [f"{i}.mp4,normal,x,{int(i >= wrong)},{int(i < wrong)},0\n" for i in range(7)]
        (folder / "predictions.csv").write_text("header\n" + "".join(rows))
    assert f"p = {2 / 2**6:.3g}" in mffl("compare", tmp_path / "a", tmp_path / "b")[1]


def test_a_killed_sweep_repeats_no_finished_run_and_gives_the_same_table(tiny, mffl, tmp_path):
    (sweep := tmp_path / "mine.py").write_text(
        "from mffl_jax.experiments.sweep_definition import Row, Sweep\n"
        "def get_sweep():\n"
        "    rows = [Row('A_1', {}, ['50.00']), Row('Bad', {'model.patch_size': 5}), Row('=Theirs', None, ['40.00'])]\n"
        "    return Sweep('Mine', 'demo', rows, seeds=2)\n"
    )
    command = ["sweep", sweep, *tiny, EVERY_STEP, "--workdir"]
    code, whole, _ = mffl(*command, tmp_path / "whole")
    assert (
        code == 2 and "| Bad | 0 of 2 |" in whole and "Failed: Bad" in whole and "| =Theirs † |  |  | 40.00 |" in whole
    )
    accuracies = [
        100 * json.loads(path.read_text())["accuracy"]
        for path in tmp_path.glob("whole/runs/*/report/test/metrics.json")
    ]
    assert f"| A_1 | 2 | {np.mean(accuracies):.2f} ± {np.std(accuracies, ddof=1):.2f} | 50.00 |" in whole
    assert "Every row was run with" in whole

    process = start(*command, tmp_path / "killed", devices=2)
    wait_until(lambda: list(tmp_path.glob("killed/runs/*seed221*/checkpoints/[3-9]")), process)
    process.kill()
    process.communicate()
    states = [line.split("\t")[2] for line in mffl(*command, tmp_path / "killed", "--dry-run")[1].splitlines()]
    assert states == ["finished", "begun", "to do", "to do"]
    _, _, err = mffl(*command, tmp_path / "killed")
    assert err.count("steps ") == 1 and "steps 0 " not in err
    for name in ("table.md", "table.csv", "table.tex"):
        assert len({path.read_text() for path in tmp_path.glob(f"*/tables/mine-*/{name}")}) == 1
    assert "A\\_1 & 2" in next(tmp_path.glob("whole/tables/*/table.tex")).read_text()
    assert "'=Theirs" in next(tmp_path.glob("whole/tables/*/table.csv")).read_text()


def test_a_run_that_learns_nothing_says_so_in_its_log_and_report(train, mffl, tmp_path):
    code, _, err = mffl(*train, tmp_path, "--config.train.learning_rate=0", "--config.model.dropout=0")
    assert code == 0
    page = (tmp_path / "report/test/report.html").read_text()
    for text in (err, page, (tmp_path / "report/test/metrics.json").read_text()):
        assert "loss did not fall" in text and "zero_shortcut" in text


@pytest.mark.parametrize(
    ("first", "last", "predicted", "expected"),
    [
        (0.90, 1.16, [0, 1, 2], ["did not fall"]),
        (0.97, 0.35, [0, 1, 1], []),
        (0.05, 0.06, [0, 1, 2], []),
        (0.97, 0.35, [0, 2, 1], ["but 33% of the test examples"]),
        (0.97, 0.35, [1, 1, 1], ["few sources", "all 30 test examples fire"]),
    ],
)
def test_the_signs_of_a_run_that_learned_nothing(first, last, predicted, expected):
    predictions = Predictions(
        "test", CLASSES, list("abc") * 10, np.arange(30) % 3, np.eye(3)[predicted * 10], ["a"] * 30
    )
    warnings = diagnose([{"loss": loss, "accuracy": 0.8} for loss in [first] * 45 + [last] * 45], predictions)
    assert all(text in warning for text, warning in zip(expected, warnings, strict=True))
