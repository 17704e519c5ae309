"""Runs a detector over labelled footage, and keeps what `score` needs: every look, and pictures of the worst."""

import heapq
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tqdm import tqdm

from mffl_jax.detection.annotate import outline
from mffl_jax.detection.detector import Detector
from mffl_jax.detection.footage import Reading, find_footage
from mffl_jax.detection.results import Failure, Result
from mffl_jax.detection.scoring import Recording, overlap
from mffl_jax.errors import UserError
from mffl_jax.labels.spans import Span, check_span_ends
from mffl_jax.media.preprocessing import resize_short_side
from mffl_jax.media.writing import encode_jpeg

_PICTURE_SIDE = 200
_QUIET_PICTURES = 12  # of each recording


@dataclass(order=True)
class Pictured:
    score: float
    start: float
    jpeg: bytes = field(compare=False)


@dataclass
class Survey:
    recordings: list[Recording] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    # By recording: the loudest look of each event, and the loudest of the stretches of quiet time that were flagged.
    of_events: dict[tuple[str, int], Pictured] = field(default_factory=dict)
    of_quiet: dict[str, list[Pictured]] = field(default_factory=dict)


def survey(
    detector: Detector, spans: Mapping[Path, Sequence[Span]], sources: Mapping[Path, str], reading: Reading
) -> Survey:
    found = Survey()
    scanned = tqdm(detector.scan(find_footage(spans, reading)), unit="look", disable=None, leave=False)
    for path, outcomes in itertools.groupby(scanned, lambda pair: pair[0].path):
        looks: list[Result] = []
        recording, whole = Recording(str(path), sources[path], spans[path], looks), True
        for _, outcome in outcomes:
            if isinstance(outcome, Failure):
                found.failures.append(outcome)
                whole = False
            elif outcome.start is None:
                raise UserError(f"{path} is one image. Name a video, or a folder of one camera's stills.")
            else:
                _keep_picture(found, recording, outcome)
                looks.append(outcome.without_pictures())
        if whole:
            check_span_ends(path, spans[path], looks[-1].end or 0)
        found.recordings.append(recording)
    return found


def _keep_picture(found: Survey, recording: Recording, look: Result) -> None:
    def pictured() -> Pictured:
        assert look.frame is not None
        small = resize_short_side(look.frame, min(_PICTURE_SIDE, *look.frame.shape[:2]), antialias=True)
        return Pictured(look.score or 0, look.start or 0, encode_jpeg(outline(small, look), quality=80))

    for number, event in enumerate(recording.events):
        best = found.of_events.get((recording.name, number))
        if overlap(look.start, look.end, [event]) and (not best or (look.score or 0) > best.score):
            found.of_events[recording.name, number] = pictured()
    if look.box and recording.is_quiet(look.start, look.end):
        kept = found.of_quiet.setdefault(recording.name, [])
        # One picture serves for neighbouring looks.
        if not (recording.looks and recording.looks[-1].box and kept):
            (heapq.heappush if len(kept) < _QUIET_PICTURES else heapq.heappushpop)(kept, pictured())
