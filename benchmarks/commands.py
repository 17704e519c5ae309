"""Times `build`, `train` and `eval` as users run them, against their bare parts: python -m benchmarks.commands DATA"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import av

from benchmarks import footage
from mffl_jax.cli.printing import print_table
from mffl_jax.parallel import thread_map
from mffl_jax.run_folder import RunFolder

_MFFL = (sys.executable, "-m", "mffl_jax.main")


def decoding_seconds(folder: Path) -> float:
    """PyAV alone, on every core, with no conversion to RGB."""

    def decode(path: Path) -> int:
        with av.open(str(path)) as container:
            container.streams.video[0].codec_context.thread_count = 1
            return sum(1 for _ in container.decode(video=0))

    start = time.perf_counter()
    sum(thread_map(decode, [path for path in folder.rglob("*") if path.is_file()]))
    return time.perf_counter() - start


def mffl(*arguments: object) -> tuple[float, str]:
    """A command's seconds and output."""
    start = time.perf_counter()
    done = subprocess.run([*_MFFL, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - start, done.stdout


def bare_rate(job: str, settings: list[str]) -> float:
    return json.loads(mffl("benchmark", "--job", job, "--json", *settings)[1])["examples_per_s"]


def step_times(run: Path) -> list[float]:
    return [row["time"] for row in RunFolder(run).read_history()]


def seconds_to_first_step(run: Path, settings: list[str]) -> float:
    """From starting or resuming a run until a step is logged. The run is then stopped, which saves it."""
    taken, start = len(step_times(run)), time.time()
    command = [*_MFFL, "train", "--workdir", str(run), *settings, "--config.train.epochs=1000"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while len(times := step_times(run)) <= taken:
            if process.poll() is not None:
                sys.exit(process.communicate()[1])
            time.sleep(0.2)
        process.send_signal(signal.SIGTERM)
        process.communicate()
    return times[taken] - start


def measure(source: Path, count: int, settings: list[str], scratch: Path) -> dict[str, float]:
    """The seconds of each command, and of each bare part that depends on the files."""
    footage.link_dataset(footage.sample(source, count), data := scratch / f"data-{count}")
    settings, run = [*settings, f"--config.data.source={data}"], scratch / f"run-{count}"
    seconds = {"decoding": decoding_seconds(data), "build": mffl("build", "folder", data)[0]}
    seconds["first start"], seconds["second start"] = (
        seconds_to_first_step(scratch / f"stopped-{count}", settings) for _ in range(2)
    )
    seconds["train"] = mffl("train", "--workdir", run, *settings, "--config.train.epochs=2")[0]
    times = step_times(run)
    seconds["epoch"] = times[-1] - times[len(times) // 2 - 1]
    seconds["test decoding"] = decoding_seconds(data / "test")
    return seconds | {"eval": mffl("eval", run, "--out", scratch / f"report-{count}")[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="It also takes overrides: --config.a.b=v")
    parser.add_argument("data", type=Path, help=footage.HELP)
    parser.add_argument("--clips", type=int, nargs="+", default=(320, 3200), help="in each of the two splits")
    parser.add_argument("--batch", type=int, default=16, help="for training")
    args, overrides = parser.parse_known_args()
    if any(count % args.batch for count in args.clips):
        parser.error("--batch must divide --clips, so that an epoch is whole steps")
    fixed = ("data.name=folder", "init.weights=none", f"train.batch_size={args.batch}")
    settings = ["--config", "fsvr", *(f"--config.{setting}" for setting in fixed), *overrides]
    columns: list[dict[str, Any]] = []
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(TFDS_DATA_DIR=f"{scratch}/built", MFFL_CACHE_DIR=f"{scratch}/cache")
        measured = [measure(args.data, count, settings, Path(scratch)) for count in args.clips]
        views = json.loads(RunFolder(Path(scratch, f"run-{args.clips[0]}")).config.read_text())["data"]["test_views"]
        step, forward = bare_rate("train", settings), bare_rate("infer", settings) / views
    for count, seconds in zip(args.clips, measured, strict=True):
        bare_eval = max(seconds["test decoding"], count / forward)
        columns.append(
            {f"{name}, s": f"{value:.1f}" for name, value in seconds.items()}
            | {
                "bare step, s": f"{args.batch / step:.3f}",
                "bare test forward passes, s": f"{count / forward:.1f}",
                "build over decoding": f"{seconds['build'] / seconds['decoding']:.2f}",
                "an epoch's share of the bare step's rate": f"{count / seconds['epoch'] / step:.0%}",
                "eval's share of its slower part's rate": f"{bare_eval / seconds['eval']:.0%}",
            }
        )
    rows = ([name, *(column[name] for column in columns)] for name in columns[0])
    print_table([["clips in each split", *args.clips], *rows])


if __name__ == "__main__":
    main()
