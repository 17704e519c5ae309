"""Times this project and PyTorch on one device and prints the ratios: python -m benchmarks.side_by_side"""

import argparse
import itertools
import multiprocessing
import os
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import contextmanager
from typing import Any

from mffl_jax.cli.printing import print_table
from mffl_jax.media.process import HUGE_PAGES

CASES = ("fsvr:train:2", "fsvr:train:16", "lfvr:train:2", "fsvr:infer:2", "fsvr:infer:32", "outdoor_fire:train:64")
MODES = ("float32", "bf16", "compiled")


def trial(case: str, side: str, everyone: Any, device: Any) -> tuple[float, int]:
    """Examples a second and bytes of device memory. It runs in a process of its own."""
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    os.environ.setdefault("CUDA_VISIBLE_DEVICES", "0")
    if side != "jax":
        os.environ["JAX_PLATFORMS"] = "cpu"
    import jax

    from mffl_jax.config import load_config
    from mffl_jax.experiments import benchmark
    from mffl_jax.timing import seconds_per_call

    @contextmanager
    def turn() -> Iterator[None]:
        """The sides take turns round by round, so that a machine whose speed drifts treats them alike."""
        everyone.wait()
        with device:
            wait(run())  # after a pause, caches are cold and a virtual machine has given its free memory away
            yield

    name, job, size = case.split(":")
    config = load_config(name, [f"--config.train.batch_size={size}"])
    if side == "jax":
        work = benchmark.workload(config, job)
        run, wait, memory = work.run, jax.block_until_ready, lambda: work.memory_bytes
    else:
        from benchmarks import torch_baseline

        model = benchmark.random_model(config)
        batch = benchmark.random_batch(model.spec, int(size))
        run = torch_baseline.make_step(model, batch, job, side, config.train.clip_norm)
        wait, memory = torch_baseline.wait, torch_baseline.peak_memory
    for _ in range(3 if side == "compiled" else 0):  # torch.compile records its CUDA graphs on the third call
        wait(run())
    return int(size) / seconds_per_call(run, wait, turn), memory()


def compare(case: str, sides: Sequence[str]) -> list[tuple[float, int]]:
    os.environ.update(HUGE_PAGES)  # as `mffl` does; PyTorch gains from them too
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(len(sides), context) as pool:
        everyone, device = manager.Barrier(len(sides)), manager.Lock()
        trials = [pool.submit(trial, case, side, everyone, device) for side in sides]
        for ended in as_completed(trials):
            if error := ended.exception():
                everyone.abort()  # or the others would wait for it
                raise error
        return [ended.result() for ended in trials]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, metavar="CONFIG:JOB:BATCH")
    parser.add_argument("--modes", nargs="+", choices=MODES, default=MODES, help="PyTorch's; compiled is bf16")
    args = parser.parse_args()
    rows = [["examples a second", "JAX", "PyTorch", "its mode", "ratio", "GiB: JAX, PyTorch"]]
    # In pairs, because a device may not hold all the modes at once.
    for case, mode in itertools.product(args.cases, args.modes):
        (ours, our_bytes), (theirs, their_bytes) = compare(case, ("jax", mode))
        memories = ", ".join(f"{size / 2**30:.1f}" if size else "-" for size in (our_bytes, their_bytes))
        rows.append([case, f"{ours:.4g}", f"{theirs:.4g}", mode, f"{ours / theirs:.2f}", memories])
        print(*rows[-1], file=sys.stderr, flush=True)
    print_table(rows)


if __name__ == "__main__":
    main()
