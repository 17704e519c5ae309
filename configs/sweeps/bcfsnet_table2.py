"""BCFS-Net against other methods on Outdoor Fire."""

from mffl_jax.experiments.costs import IMAGE_METHODS
from mffl_jax.experiments.sweep_definition import BCFSNET_COLUMNS, Row, Sweep


def get_sweep() -> Sweep:
    published = {
        "VGG16": "90.39 92.42 78.90",
        "DenseNet121": "94.08 95.45 87.53",
        "ResNet50": "94.50 95.90 89.00",
        "Xception": "93.55 95.45 87.71",
        "InceptionV3": "93.09 95.45 87.88",
        "EfficientNetB0": "95.48 96.46 90.30",
        "MVMNet": "95.41 95.45 87.17",
        "DarkC-DCN": "94.70 95.45 87.35",
        "Transformer": "94.63 95.45 87.22",
        "TransFire": "95.72 96.46 90.41",
        "BCFS-Net": "97.77 96.46 89.87",
    }
    rows = [Row(name, IMAGE_METHODS.get(name), figures.split()) for name, figures in published.items()]
    return Sweep("BCFS-Net, Table 2: Outdoor Fire", "outdoor_fire", rows, BCFSNET_COLUMNS)
