"""FSVR's construction for anyone's footage: long labelled videos become 2 s clips, split by source."""

import bisect
import itertools
import logging
import math
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from tqdm import tqdm

from mffl_jax.datasets.copies import Appearance, related_groups
from mffl_jax.datasets.layouts import CUT_LIST
from mffl_jax.datasets.looks import Looks
from mffl_jax.datasets.splits import explain_gaps, split_groups
from mffl_jax.errors import UserError
from mffl_jax.files import remove, staged, write_csv
from mffl_jax.labels.spans import SLACK, Span, check_span_ends, join_spans, read_spans
from mffl_jax.media.preprocessing import CLIP_SECONDS, resize, resize_short_side
from mffl_jax.media.reading import Frame, MediaError, read_frames
from mffl_jax.media.writing import write_video
from mffl_jax.parallel import thread_map

_log = logging.getLogger(__name__)
_LONGEST_PAUSE = 0.5  # seconds without a frame, inside a clip
_SMALLEST_SIDE = 112
_LEAST_DETAIL = 2.0  # the standard deviation of the Laplacian, at short side 224
_LEAST_CHANGE = 3.0  # the mean difference in grey levels from the last clip kept


@dataclass(frozen=True)
class Clip:
    file: Path
    video: Path
    label: str
    start: float
    appearance: Appearance


@dataclass(frozen=True)
class CutOptions:
    ratio: Mapping[str, float]
    classes: tuple[str, ...] = ()
    drop_redundant: bool = False
    drop_low_quality: bool = False
    seed: int = 0


def cut(tables: Sequence[Path], out: Path, options: CutOptions) -> tuple[dict[str, Counter[str]], Counter[str]]:
    """Writes out/split/class/clip.mp4. Returns the counts by split and class, and of drops by reason."""
    spans, sources = read_spans(tables, options.classes)
    with staged(out, replace=False) as folder:
        unsorted, stop = folder / "unsorted", threading.Event()

        def cut_one(job: tuple[int, Path]) -> list[Clip | str] | UserError:
            try:
                frames = itertools.takewhile(lambda _: not stop.is_set(), read_frames(job[1], threads=1))
                return list(_cut_video(job[1], frames, spans[job[1]], unsorted / str(job[0]), options))
            except UserError as error:
                return error

        results = list(
            tqdm(thread_map(cut_one, enumerate(spans), stop=stop), "Cutting", len(spans), disable=None, leave=False)
        )
        if errors := [f"\n  {result}" for result in results if isinstance(result, UserError)]:
            raise UserError(
                f"{len(errors)} of {len(spans)} videos cannot be used, so nothing was cut:{''.join(errors)}"
            )
        outcomes = [outcome for result in results if isinstance(result, list) for outcome in result]
        clips = [outcome for outcome in outcomes if isinstance(outcome, Clip)]
        dropped = Counter(outcome for outcome in outcomes if isinstance(outcome, str))
        if not clips:
            reasons = ", ".join(f"{count} {reason}" for reason, count in dropped.items())
            raise UserError(f"No labelled span holds a whole {CLIP_SECONDS:g} s clip ({reasons or 'all are shorter'}).")
        counts = _sort_into_splits(clips, sources, folder, options)
        remove(unsorted)
    return counts, dropped


def _label_problem(inside: Sequence[Span], tables: set[int], start: float) -> tuple[str, str | None]:
    """A clip's label, and why it cannot be trusted, if so. Each file that labels the video has a say."""
    end = start + CLIP_SECONDS
    by_table = [[span for span in inside if span.table == table] for table in tables]
    if any(len({span.label for span in own}) > 1 for own in by_table):
        return "", "label changes inside the clip"
    covered = all(any(a <= start + SLACK and b >= end - SLACK for a, b in join_spans(own)) for own in by_table)
    agreed = covered and len({span.label for span in inside}) == 1
    return inside[0].label, None if agreed else "label files disagree"


def _cut_video(
    video: Path, source: Iterable[Frame], spans: Sequence[Span], folder: Path, options: CutOptions
) -> Iterator[Clip | str]:
    """Yields each clip of the labelled stretches, or the reason that it was dropped."""
    stretches = [(start, math.floor((end - start + SLACK) / CLIP_SECONDS)) for start, end in join_spans(spans)]
    video_end, tables = 0.0, {span.table for span in spans}
    starts, ends = np.array([(span.start, span.end) for span in spans]).T

    def clip_start(frame: Frame) -> float | None:
        nonlocal video_end
        if frame.time is None:
            raise MediaError(f"{video} is an image, not a video.")
        video_end = frame.time + frame.duration
        start, count = stretches[bisect.bisect(stretches, (frame.time + SLACK, math.inf)) - 1]
        index = (frame.time - start + SLACK) // CLIP_SECONDS
        return start + index * CLIP_SECONDS if 0 <= index < count else None

    seen, last_kept = 0, dict[str, np.ndarray]()
    for start, group in itertools.groupby(source, clip_start):
        if start is None:
            continue
        seen += 1
        frames = list(group)
        overlapping = np.flatnonzero((starts < start + CLIP_SECONDS - SLACK) & (ends > start + SLACK))
        label, problem = _label_problem([spans[i] for i in overlapping.tolist()], tables, start)
        middle = frames[len(frames) // 2].pixels()
        thumbnail = resize(middle, 32, 32, antialias=True).astype(np.float32)
        times = [(frame.time or 0.0) - start for frame in frames]
        pauses = np.diff([0, *times, CLIP_SECONDS])
        if not problem and pauses.max() > max(_LONGEST_PAUSE, 1.5 * min(frame.duration for frame in frames)):
            problem = "frames are missing"
        if not problem and any(frame.damaged for frame in frames):
            problem = "frames are damaged"
        if not problem and options.drop_low_quality and _is_low_quality(middle):
            problem = "low quality"
        if (
            not problem
            and options.drop_redundant
            and np.abs(thumbnail - last_kept.get(label, np.inf)).mean() < _LEAST_CHANGE
        ):
            problem = "redundant"
        if problem:
            yield problem
            continue
        last_kept[label] = thumbnail
        file = folder / f"{video.stem.lstrip('.')}_{round(start * 1000):08}.mp4"
        write_video(file, _watched(frames, times, looks := Looks()))
        yield Clip(file, video, label, start, Appearance.of(frames[0].pixels(), looks))
    check_span_ends(video, spans, video_end)
    yield from ["frames are missing"] * (sum(count for _, count in stretches) - seen)


def _watched(frames: Sequence[Frame], times: Sequence[float], looks: Looks) -> Iterator[tuple[float, np.ndarray]]:
    for time, frame in zip(times, frames, strict=True):
        looks.add(pixels := frame.pixels(), time)
        yield time - times[0], pixels


def _is_low_quality(frame: np.ndarray) -> bool:
    """Too small, or blank or blurred all over."""
    grey = cv2.cvtColor(resize_short_side(frame, 224, antialias=True), cv2.COLOR_RGB2GRAY)
    return min(frame.shape[:2]) < _SMALLEST_SIDE or float(cv2.Laplacian(grey, cv2.CV_32F).std()) < _LEAST_DETAIL


def _sort_into_splits(
    clips: Sequence[Clip], sources: Mapping[Path, str], folder: Path, options: CutOptions
) -> dict[str, Counter[str]]:
    names, labels = [clip.file.name for clip in clips], [clip.label for clip in clips]
    groups = related_groups([clip.appearance for clip in clips], names, [sources[clip.video] for clip in clips])
    splits = split_groups(names, labels, groups, options.ratio, options.seed)
    counts: dict[str, Counter[str]] = {split: Counter() for split, share in options.ratio.items() if share}
    for note in explain_gaps(labels, groups, splits, counts):
        _log.warning(note)
    rows: list[Sequence[object]] = [("path", "label", "split", "source", "video", "seconds into the video")]
    for clip, split in zip(clips, splits, strict=True):
        target = folder / split / clip.label / clip.file.name
        if target.exists():  # two videos in different folders share a name
            target = target.with_stem(f"{target.stem}_{clip.file.parent.name}")
        target.parent.mkdir(parents=True, exist_ok=True)
        clip.file.rename(target)
        counts[split][clip.label] += 1
        rows.append(
            (
                str(target.relative_to(folder)),
                clip.label,
                split,
                sources[clip.video],
                str(clip.video),
                clip.start,
            )
        )
    write_csv(folder / CUT_LIST, rows)
    return counts
