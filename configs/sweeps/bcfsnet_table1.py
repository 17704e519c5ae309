"""BCFS-Net against other methods on BoWFire."""

from mffl_jax.experiments.costs import IMAGE_METHODS
from mffl_jax.experiments.sweep_definition import BCFSNET_COLUMNS, Row, Sweep


def get_sweep() -> Sweep:
    published = {
        "VGG16": "81.27 80.00 60.41",
        "DenseNet121": "82.31 82.22 64.49",
        "ResNet50": "75.00 73.30 45.45",
        "Xception": "73.41 73.33 46.74",
        "InceptionV3": "83.00 82.20 64.70",
        "EfficientNetB0": "84.82 84.44 69.02",
        "MVMNet": "86.60 86.66 73.21",
        "DarkC-DCN": "85.18 84.44 68.46",
        "Transformer": "83.52 82.44 65.35",
        "TransFire": "84.37 84.33 68.39",
        "BCFS-Net": "89.00 88.89 77.61",
    }
    rows = [Row(name, IMAGE_METHODS.get(name), figures.split()) for name, figures in published.items()]
    return Sweep("BCFS-Net, Table 1: BoWFire", "bowfire", rows, BCFSNET_COLUMNS)
