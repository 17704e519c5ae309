"""Settings for the whole process, which only a program may make, and never an import."""

import atexit
import gc
import os
import platform
import sys

# On a CPU, XLA maps gigabytes of scratch space anew for every step. In small pages that takes a third of the time.
HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}


def restart_with_huge_pages() -> None:
    """glibc reads its settings only when a process starts. A user's own are left alone."""
    if platform.libc_ver()[0] == "glibc" and "GLIBC_TUNABLES" not in os.environ:
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | HUGE_PAGES)


def trim_overheads() -> None:
    """Before NumPy is imported."""
    # XLA does the large products. The threads of NumPy's, SciPy's and OpenCV's BLAS would only spin beside it.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Python's last collections would search every object of JAX's.
    atexit.register(gc.freeze)


def configure_opencv() -> None:
    """For `mffl` and its data workers."""
    import cv2  # here, so that importing this module costs nothing

    # Work is parallel across files and clips, and OpenCV's own threads would only compete with it.
    cv2.setNumThreads(0)
    # What it logs about a damaged image is also raised, with the file's name.
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
