"""Times a compiled program."""

import math
import statistics
import time
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import jax

_ROUND_SECONDS = 0.4


def seconds_per_call(
    run: Callable[[], Any],
    wait: Callable[[Any], Any] = jax.block_until_ready,
    turn: Callable[[], Any] = nullcontext,
    rounds: int = 5,
) -> float:
    """The median of several rounds of calls, after a warm-up. Each round runs inside the context `turn()`."""

    def round_of(calls: int) -> float:
        with turn():
            start = time.perf_counter()
            for _ in range(calls):
                result = run()
            wait(result)
            return (time.perf_counter() - start) / calls

    round_of(1)
    calls = math.ceil(_ROUND_SECONDS / round_of(1))
    return statistics.median(round_of(calls) for _ in range(rounds))
