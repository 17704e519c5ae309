"""BCFS-Net against other methods on Fire Smoke."""

from mffl_jax.experiments.costs import IMAGE_METHODS
from mffl_jax.experiments.sweep_definition import BCFSNET_COLUMNS, Row, Sweep


def get_sweep() -> Sweep:
    published = {
        "VGG16": "68.70 68.60 53.00",
        "DenseNet121": "75.33 75.00 62.50",
        "ResNet50": "76.66 76.66 65.00",
        "Xception": "71.33 71.33 57.00",
        "InceptionV3": "78.40 75.60 63.50",
        "EfficientNetB0": "77.35 77.33 66.00",
        "MVMNet": "78.07 76.00 64.00",
        "DarkC-DCN": "78.42 77.66 66.50",
        "Transformer": "75.46 74.97 62.00",
        "TransFire": "76.32 76.00 63.50",
        "BCFS-Net": "83.28 81.66 72.50",
    }
    rows = [Row(name, IMAGE_METHODS.get(name), figures.split()) for name, figures in published.items()]
    return Sweep("BCFS-Net, Table 3: Fire Smoke", "fire_smoke", rows, BCFSNET_COLUMNS)
