"""Lets a quiet picture that has not changed wait a few seconds for its next look."""

import dataclasses
import math

import cv2
import numpy as np

from mffl_jax.detection.results import Result

_LONGEST_WAIT_SECONDS = 6
_CELL, _CHANGE_LEVELS = 4, 8  # a change is this many levels of a colour, over this many pixels of a tile each way
_QUIET_LOOKS = 3  # after any doubt, before the picture may wait again


class Changes:
    """Compares tiles with those that the network was last sent. It runs ahead of the network."""

    def __init__(self) -> None:
        self._source, self._time = "", -math.inf
        self._cells: np.ndarray = np.zeros(0)

    def may_wait(self, source: str, time: float, tiles: np.ndarray) -> bool:
        column = tiles.reshape(-1, *tiles.shape[-2:])
        cells = cv2.resize(column, None, fx=1 / _CELL, fy=1 / _CELL, interpolation=cv2.INTER_AREA)
        if (
            (source, cells.shape) == (self._source, self._cells.shape)
            and 0 < time - self._time < _LONGEST_WAIT_SECONDS - 0.1
            and cv2.absdiff(cells, self._cells).max() < _CHANGE_LEVELS
        ):
            return True
        self._source, self._time, self._cells = source, time, cells
        return False


class Calm:
    """Remembers the last result, for as long as it may stand for a picture that has not changed."""

    def __init__(self, quiet_below: float) -> None:
        self._quiet_below, self._quiet_looks, self._last = quiet_below, 0, list[Result]()

    def note(self, result: Result) -> Result:
        if [last.source for last in self._last] != [result.source]:
            self._quiet_looks = _QUIET_LOOKS
        quiet = result.label == "normal" and (result.score or 0) < self._quiet_below
        self._quiet_looks, self._last = (self._quiet_looks + 1) * quiet, [result.without_pictures()]
        return result

    def repeated(self, start: float | None, end: float | None, time: float | None, frame: np.ndarray) -> Result | None:
        """It is marked as a repeat, so it neither confirms an alarm nor clears one."""
        if self._quiet_looks < _QUIET_LOOKS:
            return None
        return dataclasses.replace(self._last[0], start=start, end=end, time=time, frame=frame, repeat=True)
