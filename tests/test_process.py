"""What the program sets for its whole process, and its work on other threads."""

import os
import platform
import subprocess
import sys
import threading

import pytest

from mffl_jax.parallel import ahead

SHOW = """
import os, sys
from mffl_jax import main

main.main = lambda: print(os.getenv("GLIBC_TUNABLES"), sys.argv[1:])
main.program()
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc has the setting")
@pytest.mark.parametrize(
    ("command", "own", "expected"),
    [("train", {}, "glibc.malloc.hugetlb=1"), ("watch", {}, "None"), ("train", {"GLIBC_TUNABLES": "a=1"}, "a=1")],
)
def test_the_program_restarts_once_with_huge_pages_and_its_own_arguments(command, own, expected):
    environment = {name: value for name, value in os.environ.items() if name != "GLIBC_TUNABLES"} | own
    done = subprocess.run([sys.executable, "-c", SHOW, command, "a b"], capture_output=True, text=True, env=environment)
    assert done.stdout == f"{expected} {[command, 'a b']}\n"


def test_working_ahead_keeps_the_order_and_its_limit_and_raises_in_turn():
    made, third = [], threading.Event()

    def items():
        for number in range(9):
            made.append(number)
            if number == 2:
                third.set()
            yield number
        raise OSError

    with ahead(items(), 3) as taken:
        assert third.wait(10) and made == [0, 1, 2]
        assert [next(taken) for _ in range(9)] == list(range(9))
        with pytest.raises(OSError):
            next(taken)
