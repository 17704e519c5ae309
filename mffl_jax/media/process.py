"""Settings for the whole process, which only a program may make, and never an import."""


def configure_opencv() -> None:
    """For `mffl` and its data workers."""
    import cv2  # here, so that importing this module costs nothing

    # Work is parallel across files and clips, and OpenCV's own threads would only compete with it.
    cv2.setNumThreads(0)
    # What it logs about a damaged image is also raised, with the file's name.
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
