"""Times this project and PyTorch on one device and prints the ratios: python -m benchmarks.side_by_side"""

import argparse
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from mffl_jax.cli.printing import print_table

CASES = ("fsvr:train:2", "fsvr:train:16", "lfvr:train:2", "fsvr:infer:2", "fsvr:infer:32", "outdoor_fire:train:64")
MODES = ("float32", "bf16", "compiled")


def trial(case: str, side: str, ready: Any, turn: Any) -> tuple[float, int]:
    """Examples a second and bytes of device memory. It runs in a process of its own."""
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    os.environ.setdefault("CUDA_VISIBLE_DEVICES", "0")
    if side != "jax":
        os.environ["JAX_PLATFORMS"] = "cpu"
    try:
        import jax

        from mffl_jax.config import load_config
        from mffl_jax.experiments import benchmark

        name, job, size = case.split(":")
        config = load_config(name, [f"--config.train.batch_size={size}"])
        if side == "jax":
            work = benchmark.workload(config, job)
            run, wait = work.run, jax.block_until_ready
        else:
            from benchmarks import torch_baseline

            model = benchmark.random_model(config)
            batch = benchmark.random_batch(model.spec, int(size))
            run, wait = (
                torch_baseline.make_step(model, batch, job, side, config.train.clip_norm),
                torch_baseline.wait,
            )
        for _ in range(3):  # torch.compile records its CUDA graphs on the third call
            wait(run())
    finally:
        ready.wait()
    with turn:
        rate = int(size) / benchmark.seconds_per_call(run, wait)
    memory = work.memory_bytes if side == "jax" else torch_baseline.peak_memory()
    print(f"{case} {side}: {rate:.4g} a second, {memory / 2**30:.1f} GiB", file=sys.stderr, flush=True)
    return rate, memory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, metavar="CONFIG:JOB:BATCH")
    parser.add_argument("--modes", nargs="+", choices=MODES, default=MODES, help="PyTorch's; compiled is bf16")
    parser.add_argument(
        "--together", type=int, default=1, help="trials that compile at once; each is still timed alone"
    )
    args = parser.parse_args()
    trials = [(case, side) for case in args.cases for side in ("jax", *args.modes)]
    context, results = multiprocessing.get_context("spawn"), dict[tuple[str, str], tuple[float, int]]()
    for start in range(0, len(trials), args.together):
        wave = trials[start : start + args.together]
        with context.Manager() as manager, ProcessPoolExecutor(len(wave), context) as pool:
            ready, turn = manager.Barrier(len(wave)), manager.Lock()
            futures = {key: pool.submit(trial, *key, ready, turn) for key in wave}
            results |= {key: future.result() for key, future in futures.items()}
    rows = [
        [
            "examples a second",
            "JAX",
            *(f"PyTorch {mode}" for mode in args.modes),
            "ratio to the best",
            "GiB: JAX, PyTorch",
        ]
    ]
    for case in args.cases:
        ours, theirs = results[case, "jax"], [results[case, mode] for mode in args.modes]
        best = max(theirs)
        rates = [f"{rate:.4g}" for rate, _ in (ours, *theirs)]
        memories = ", ".join(f"{size / 2**30:.1f}" if size else "-" for _, size in (ours, best))
        rows.append([case, *rates, f"{ours[0] / best[0]:.2f}", memories])
    print_table(rows)


if __name__ == "__main__":
    main()
