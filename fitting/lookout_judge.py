"""The lookout's figures with every look included, each on a site that its network, head and threshold did not see.

It needs the runs of `mffl sweep lookout` and the heads of `fitting.head`: python -m fitting.lookout_judge DATA
"""

import argparse
import functools
import time
from collections import Counter
from pathlib import Path

import numpy as np
import safetensors.numpy
from scipy.special import logit

from fitting.disturbances import DISTURBANCES, ONSET, disturbed
from fitting.folds import FOLDS
from fitting.head import WORKDIR
from fitting.lookout import HELP
from mffl_jax.datasets.sequences import Sequences
from mffl_jax.detection.detector import Detector
from mffl_jax.detection.ignitions import Outcome, across_folds, best_threshold, judge, raised_alarms
from mffl_jax.detection.lookout import Lookout
from mffl_jax.detection.results import Result
from mffl_jax.detection.second_look import SecondLook
from mffl_jax.detection.windows import Window
from mffl_jax.experiments.sweep import plan
from mffl_jax.experiments.sweep_alarms import held_out, watch, watched
from mffl_jax.files import read_json
from mffl_jax.inference.classifier import Classifier
from mffl_jax.media.frames import Frame
from mffl_jax.media.process import configure_opencv
from mffl_jax.weights.folder import load_model
from mffl_jax.weights.prompt_model import prompts_alone, read_prompts, with_fitted_head

_ROW = "Plain differences, second look"
_DISTURBED_STILLS = 2 * ONSET


class WholeLooks:
    """The default model, under the head that was fitted without the site of the sequence that it is shown."""

    def __init__(self) -> None:
        self._model, self._folds = prompts_alone(read_prompts()), read_json(WORKDIR / "folds.json")
        self.without = [self._without(fold) for fold in range(FOLDS)]

    def _without(self, fold: int) -> Detector:
        head = safetensors.numpy.load_file(WORKDIR / f"without-{fold}.safetensors")
        detector = Detector(with_fitted_head(self._model, head))
        detector.classify("", Window(0, 0, [Frame(0, 0, lambda: np.zeros((480, 640, 3), np.uint8))]))  # compiles
        return detector

    def __call__(self, sequence: str, window: Window) -> Result:
        site = sequence.rpartition("_")[2].partition("-")[0]
        return self.without[self._folds[f"site {site}"]].classify(sequence, window)


def disturb(sequences: Sequences, lookout: Lookout, threshold: float) -> Counter[tuple[str, str]]:
    """Counts, by disturbance, the sequences whose first quiet stills alarm, and the stills that are then unseen."""
    counts = Counter[tuple[str, str]]()
    for disturbance in DISTURBANCES:
        for indices in sequences.each():
            looks = []
            for number, index in enumerate(indices[:_DISTURBED_STILLS]):
                if (now := (moment := sequences.moments[index]).since_ignition) < 0:
                    pixels = functools.partial(disturbed, disturbance, sequences.pixels(index), number, indices[0])
                    window = Window(now, now, [Frame(now, 0, functools.cache(pixels))])
                    looks.append(lookout.look(moment.sequence, window).without_pictures())
            counts[disturbance.__name__, "alarm"] += bool(raised_alarms(looks, threshold))
            counts[disturbance.__name__, "unseen at the onset"] += looks[ONSET].label == "unseen"
            counts[disturbance.__name__, "unseen at the end"] += looks[-1].label == "unseen"
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help=HELP)
    parser.add_argument("--workdir", type=Path, default=Path("runs/sweeps"))
    parser.add_argument("--disturb", action="store_true", help="judge quiet stills under disturbances instead")
    args = parser.parse_args()
    configure_opencv()
    ((_, runs),) = plan("lookout", args.workdir, [f"--config.data.source={args.data}"], only=_ROW).runs
    folds = [watched(run.folder, second_look=True) for run in runs]
    thresholds, pooled = across_folds(folds)[1], best_threshold([one for fold in folds for one in fold])
    print(f"Thresholds, in log-odds: {logit(thresholds).round(2)} by fold, and {logit(pooled):.2f} from all")
    whole, total, counts, seconds, stills = WholeLooks(), Outcome([], []), Counter[tuple[str, str]](), 0.0, 0
    second_look = SecondLook(whole.without[0].classifier)
    for run, threshold in zip(runs, thresholds, strict=True):
        lookout = Lookout(Classifier(load_model(run.folder.path), 1), second_look, whole, threshold=threshold)
        sequences = held_out(run.folder)
        lookout.warm_up()
        if args.disturb:
            counts.update(disturb(sequences, lookout, threshold))
            continue
        started, ignitions = time.process_time(), list(watch(sequences, lookout.look))
        seconds, stills = seconds + time.process_time() - started, stills + len(sequences.moments)
        for one in ignitions:
            alarms = [f"{(alarm.raised or 0) / 60:.0f}" for alarm in raised_alarms(one.looks, threshold)]
            found = [f"{minutes:.1f}" for minutes in judge([one], threshold).minutes]
            print(f"{run.label}  {one.name:36} alarms at minutes {alarms}, on the plume at {found}", flush=True)
        total += judge(ignitions, threshold)
    for (name, what), count in counts.items():
        print(f"{name}: {what} in {count} sequences")
    if stills:
        print(f"Found {total.found} of {len(total.minutes)}, at a median of {total.median_minutes:.1f} minutes.")
        print(f"{sum(total.false_alarms)} of {len(total.false_alarms)} quiet stretches alarm.")
        print(f"{1000 * seconds / stills:.0f} ms of CPU time for each still.")


if __name__ == "__main__":
    main()
