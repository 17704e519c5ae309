"""A sweep's alarm figures: each run's lookout watches its test sites, still by still."""

import functools
import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tqdm import tqdm

from mffl_jax.config import load_stored_config
from mffl_jax.datasets.dataset import open_dataset
from mffl_jax.datasets.sequences import Sequences
from mffl_jax.detection.detector import Detector
from mffl_jax.detection.ignitions import THRESHOLDS, Ignition, across_folds
from mffl_jax.detection.lookout import Lookout
from mffl_jax.detection.results import Result
from mffl_jax.detection.second_look import SecondLook
from mffl_jax.detection.windows import Window
from mffl_jax.experiments.sweep import Run, by_seed
from mffl_jax.files import read_json, with_tuples, write_json
from mffl_jax.inference.classifier import Classifier
from mffl_jax.media.frames import Frame
from mffl_jax.run_folder import RunFolder
from mffl_jax.weights.folder import load_model

FORMAT_VERSION = 1
NOTE = (
    "Alarms on the test sites, without the whole-frame look. Each fold's threshold was chosen on the other folds. A "
    "fire is found when an alarm's box lies mostly in its labelled box, and a missed one counts as the latest. With "
    "several seeds, these are means."
)
_STORED = ("source", "start", "end", "time", "label", "probabilities", "score", "box", "repeat", "partly_seen")


def alarm_cells(runs: Sequence[Run], second_look: bool) -> dict[str, str]:
    outcomes = [across_folds([watched(run.folder, second_look) for run in own])[0] for own in by_seed(runs)]
    cells = ["", "", ""]
    if outcomes:
        found, minutes, false = (
            statistics.fmean(column)
            for column in zip(
                *((one.found, one.median_minutes, sum(one.false_alarms)) for one in outcomes), strict=True
            )
        )
        cells = [
            f"{found:.3g} of {len(outcomes[0].minutes)}",
            f"{minutes:.1f}" if math.isfinite(minutes) else "-",
            f"{false:.3g} of {len(outcomes[0].false_alarms)}",
        ]
    return dict(zip(("Boxed fires found", "Median minutes", "Quiet stretches that alarm"), cells, strict=True))


def watched(run: RunFolder, second_look: bool) -> list[Ignition]:
    """The looks are kept beside the run's report, since they take minutes."""
    path = run.report() / f"looks-{'with' if second_look else 'without'}-second-look.json"
    if not path.is_file():
        # The sweep has just trained or resumed this run from the same code.
        network = Classifier(load_model(run.model, trust_code=True), batch_size=1)
        lookout = Lookout(network, _second_look() if second_look else None, threshold=THRESHOLDS[0])
        stored = [
            {"name": one.name, "boxes": list(one.boxes.items()), "looks": list(map(_stored, one.looks))}
            for one in watch(held_out(run), lookout.look)
        ]
        write_json(path, {"format_version": FORMAT_VERSION, "sequences": stored})
    return [
        Ignition(one["name"], [Result(**look, frame=None) for look in one["looks"]], dict(one["boxes"]))
        for one in with_tuples(read_json(path, FORMAT_VERSION, ("sequences",)))["sequences"]
    ]


def held_out(run: RunFolder) -> Sequences:
    data = load_stored_config(run).data
    return Sequences(open_dataset(data), run.report().name, data.num_frames)


def watch(sequences: Sequences, look: Callable[[str, Window], Result]) -> Iterator[Ignition]:
    for indices in tqdm(sequences.each(), unit="sequence", disable=None, leave=False):
        first, last = sequences.moments[indices[0]], sequences.moments[indices[-1]]
        origin, looks, boxes = last.time + 1 if last.ignition is None else last.ignition, [], {}
        for index in indices:
            time = sequences.moments[index].time - origin
            frame = Frame(time, 0, functools.partial(sequences.pixels, index))
            looks.append(look(first.sequence, Window(time, time, [frame])).without_pictures())
            if sequences.boxes[index]:
                boxes[time] = with_tuples(sequences.boxes[index])
        yield Ignition(first.sequence, looks, boxes)


def _stored(look: Result) -> dict[str, Any]:
    return {name: getattr(look, name) for name in _STORED}


@functools.cache
def _second_look() -> SecondLook:
    return SecondLook(Detector().classifier)
