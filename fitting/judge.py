"""The model card's table. Each source is judged by the head that was fitted without it: python -m fitting.judge DATA"""

import argparse
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import safetensors.numpy

from fitting import footage
from fitting.head import WORKDIR
from mffl_jax.detection.alarms import PERSISTENCE, THRESHOLD
from mffl_jax.detection.detector import Detector
from mffl_jax.detection.footage import Footage, Reading
from mffl_jax.detection.results import Result
from mffl_jax.detection.scoring import Recording, summarize, tally
from mffl_jax.detection.windows import Window
from mffl_jax.files import read_json
from mffl_jax.inference.calibration import calibration_error
from mffl_jax.labels.boxes import class_of, label_file, read_box_names, read_boxes
from mffl_jax.labels.spans import Span, read_spans
from mffl_jax.media.finding import media_files
from mffl_jax.media.preprocessing import resize
from mffl_jax.media.reading import Frame, read_frames
from mffl_jax.weights.prompt_model import FITTED_HEAD, prompts_alone, read_prompts, with_fitted_head

_LOOPED_SECONDS = 10
# The head's design was chosen while looking at the first two folds alone.
_UNSEEN_IN_DESIGN = (2, 3)
_PASTED = 30


class Judge:
    def __init__(self, root: Path, prompts: str | None) -> None:
        self.root, self.folds = root, read_json(WORKDIR / "folds.json")
        self._model, self._alone = prompts_alone(read_prompts(prompts or "default")), bool(prompts)
        self._of_fold = functools.cache(self._detector)

    def _detector(self, fold: int | None) -> Detector:
        head = FITTED_HEAD if fold is None else WORKDIR / f"without-{fold}.safetensors"
        return Detector(
            self._model if self._alone else with_fitted_head(self._model, safetensors.numpy.load_file(head))
        )

    def detector(self, source: str) -> Detector:
        """The shipped head judges what no head was fitted on."""
        return self._of_fold(None if self._alone else self.folds.get(source))

    def record(self, name: str, source: str, files: Sequence[Path], spans: Sequence[Span]) -> Recording:
        results = self.detector(source).results([Footage(files[0], tuple(files), Reading(sequence=True))])
        return Recording(name, source, spans, [dataclasses.replace(result, frame=None) for result in results])

    def scores(self, images: Sequence[Path]) -> dict[Path, float]:
        in_order = sorted(images, key=lambda image: self.folds.get(image.name, -1))
        groups = itertools.groupby(in_order, lambda image: self.detector(image.name))
        return {Path(r.source): r.score or 0 for detector, own in groups for r in detector.predict(*own)}

    def row(self, text: str, outcomes: Iterable[tuple[str, str, bool]]) -> None:
        """Each outcome is a name, its source, and whether it counts."""
        listed = list(outcomes)
        late = [yes for _, source, yes in listed if self.folds.get(source) in _UNSEEN_IN_DESIGN]
        counted, others = ([name for name, _, yes in listed if yes == side] for side in (True, False))
        rare = min(counted, others, key=len)
        print(
            f"{text}: {len(counted)} of {len(listed)}"
            + (f" ({sum(late)} of {len(late)} in the last two folds)" if late else ""),
            *([f"\n    the exceptions: {', '.join(list(dict.fromkeys(rare))[:8])}"] if rare else []),
            flush=True,
        )


def videos(judge: Judge) -> None:
    spans, sources = read_spans(footage.manifests(judge.root), ())
    recordings = []
    for video, own in ((video, own) for video, own in spans.items() if not footage.is_left_out(video)):
        loops = math.ceil(_LOOPED_SECONDS / own[0].end) if len(own) == 1 and own[0].start == 0 else 1
        labelled = own if loops == 1 else [dataclasses.replace(own[0], end=math.inf)]
        recordings.append(judge.record(video.name, sources[video], [video] * loops, labelled))
    tallies = [(one, tally(one, THRESHOLD, PERSISTENCE)) for one in recordings]
    judge.row(
        "Normal videos that alarm", ((r.name, r.source, bool(t.false_alarms)) for r, t in tallies if not r.events)
    )
    delays = [(r, min((d for d in t.delays if d is not None), default=math.inf)) for r, t in tallies if r.events]
    judge.row("Fire and smoke videos that alarm", ((r.name, r.source, delay < math.inf) for r, delay in delays))
    judge.row("    within 4 s", ((r.name, r.source, delay <= 4) for r, delay in delays))
    counts = [(one, summarize([one], THRESHOLD, PERSISTENCE)) for one in recordings]
    judge.row(
        "Windows with fire or smoke labelled normal",
        ((r.name, r.source, i < c["event_looks_called_normal"]) for r, c in counts for i in range(c["event_looks"])),
    )
    whole = summarize(recordings, THRESHOLD, PERSISTENCE)
    print(f"Calibration error over the videos' windows: {whole['calibration_error']:.1%}")
    print(f"Quiet hours: {whole['quiet_hours']:.2f}")


def hilltops(judge: Judge) -> None:
    recordings = [
        judge.record(name, f"site {site}", stills, [Span("normal", 0, math.inf, 0)])
        for (site, name), stills in footage.hilltop_stills(judge.root / "lookout").items()
    ]
    alarmed = ((one.name, one.source, bool(tally(one, THRESHOLD, PERSISTENCE).false_alarms)) for one in recordings)
    judge.row("Hilltop sequences that alarm before ignition", alarmed)


def stills(judge: Judge) -> None:
    names, images = read_box_names(judge.root / "boxes/data.yaml"), media_files(judge.root / "boxes/images")
    burning = {
        image: class_of(box.name for box in read_boxes(label_file(image), names)) != "normal" for image in images
    }
    sets = {
        "dfs_small found": [image for image in images if image.name.startswith("dfs_small")],
        "dfs_other, with no fire or smoke, flagged": [
            i for i in images if i.name.startswith("dfs_other") and not burning[i]
        ],
        "Outdoor Fire's fires found": _in_folders(judge.root / "outdoor_fire", "fire_images"),
        "Outdoor Fire's others flagged": _in_folders(judge.root / "outdoor_fire", "non_fire_images"),
    }
    seen: list[tuple[float, bool]] = []
    for text, own in sets.items():
        scores = judge.scores(own)
        judge.row(text, ((image.name, image.name, score >= THRESHOLD) for image, score in scores.items()))
        seen += [(score, "found" in text) for score in scores.values()]
    print(f"Calibration error over these stills: {calibration_error(*np.array(seen).T):.1%}")


def pasted(judge: Judge) -> None:
    """Outdoor Fire's photographs, at 280x400 on the edge of ordinary videos' frames at 720p."""
    spans, sources = read_spans(footage.manifests(judge.root), ())
    quiet = [video for video, own in spans.items() if all(span.label == "normal" for span in own)]
    fires, rng = _in_folders(judge.root / "outdoor_fire", "fire_images"), np.random.default_rng(0)
    pairs = [(quiet[rng.integers(len(quiet))], fires[rng.integers(len(fires))]) for _ in range(_PASTED)]

    def looks(prepare: Callable[[np.ndarray], np.ndarray], first_burning: int) -> Iterator[tuple[str, str, bool]]:
        for video, fire in pairs:
            scene = resize(next(read_frames(video)).pixels(), 720, 1280)
            (burning := scene.copy())[160:560, -280:] = resize(
                prepare(footage.read_still(fire)), 400, 280, antialias=True
            )
            shown = [scene] * first_burning + [burning] * (10 - first_burning)
            frames = [Frame(i / 5, 0.2, functools.partial(lambda own, *_: own, one)) for i, one in enumerate(shown)]
            result: Result = judge.detector(sources[video]).classify(
                "", Window(0, 2, frames, ends_video=first_burning > 0)
            )
            yield fire.name, "", (result.score or 0) >= THRESHOLD

    def middle(picture: np.ndarray) -> np.ndarray:
        margin = max(round((picture.shape[1] - 0.7 * picture.shape[0]) / 2), 0)
        return picture[:, margin : picture.shape[1] - margin]

    judge.row("The middle of a fire photograph, pasted: found", looks(middle, 0))
    judge.row("A whole fire scene, shrunk and pasted: found", looks(np.asarray, 0))
    judge.row("A pasted fire in only the last second: found", looks(middle, 5))


def _in_folders(root: Path, name: str) -> list[Path]:
    return [file for file in media_files(root) if file.parent.name == name]


def main() -> None:
    parts = {part.__name__: part for part in (videos, hilltops, stills, pasted)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help=f"{footage.HELP}, and outdoor_fire/")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--prompts", metavar="FILE", help="judge these prompts alone, with no fitted head")
    args = parser.parse_args()
    judge = Judge(args.data.resolve(), args.prompts)
    for name in args.only:
        parts[name](judge)


if __name__ == "__main__":
    main()
