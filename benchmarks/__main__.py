"""Every figure of docs/performance.md that depends on the device: python -m benchmarks DATA"""

import argparse
import os
import subprocess
import sys

from benchmarks import footage


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help=footage.HELP)
    data = parser.parse_args().data
    os.environ.setdefault("CUDA_VISIBLE_DEVICES", "0")
    commands = (["side_by_side", "--modes", "compiled"], ["commands", data], ["agreement", data])
    # Each in a process of its own, which gives the device back when it ends.
    codes = [subprocess.call([sys.executable, "-m", f"benchmarks.{name}", *options]) for name, *options in commands]
    sys.exit(any(codes))


if __name__ == "__main__":
    main()
