"""Settings for the whole process, which only a program may make, and never an import."""

import atexit
import ctypes
import gc
import os
import platform

from mffl_jax.parallel import core_count

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # glibc's malloc.h
_MOST_CORES_ON_ONE_HEAP = 8


def trim_overheads() -> None:
    """Before NumPy is imported."""
    # XLA does the large products. The threads of NumPy's, SciPy's and OpenCV's BLAS would only spin beside it.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Python's last collections would search every object of JAX's.
    atexit.register(gc.freeze)


def keep_freed_memory() -> None:
    """Before any thread starts.

    On a CPU, XLA frees gigabytes of scratch space after every training step, and mapping them again takes a fifth of
    the time. Only the main heap can keep them, and many cores would queue for its lock.
    """
    if platform.libc_ver()[0] == "glibc" and core_count() <= _MOST_CORES_ON_ONE_HEAP:
        for setting, value in ((_M_ARENA_MAX, 1), (_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, -1)):
            ctypes.CDLL(None).mallopt(setting, value)


def configure_opencv() -> None:
    """For `mffl` and its data workers."""
    import cv2  # here, so that importing this module costs nothing

    # Work is parallel across files and clips, and OpenCV's own threads would only compete with it.
    cv2.setNumThreads(0)
    # What it logs about a damaged image is also raised, with the file's name.
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
