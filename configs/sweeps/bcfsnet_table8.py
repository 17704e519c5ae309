"""BCFS-Net's two modules in ResNet18 and VGG16, on all three datasets."""

from mffl_jax.experiments.sweep_definition import BCFSNET_COLUMNS, IMAGE_DATASETS, Row, Sweep


def get_sweep() -> Sweep:
    # Three figures for each dataset in turn.
    published = {
        "ResNet18": "82.14 82.22 64.28  94.50 95.95 89.00  73.50 72.66 59.00",
        "ResNet18 (DFM)": "84.82 84.44 69.02  96.14 96.46 90.16  75.36 74.33 61.50",
        "ResNet18 (WSM)": "83.00 82.22 64.70  94.91 96.46 90.44  75.01 75.33 63.00",
        "VGG16": "81.27 80.00 60.41  90.39 92.42 78.90  68.70 68.60 53.00",
        "VGG16 (DFM)": "83.71 83.33 65.83  93.42 95.45 88.21  73.44 75.33 63.50",
        "VGG16 (WSM)": "82.93 82.22 64.26  92.11 95.45 87.61  71.35 72.26 58.50",
    }
    rows = [
        Row(
            f"{dataset}: {method}",
            {
                "model.name": method.split()[0].lower(),
                "model.dfm": "DFM" in method,
                "model.wsm": "WSM" in method,
            },
            figures.split()[3 * index : 3 * index + 3],
            config,
        )
        for index, (config, dataset) in enumerate(IMAGE_DATASETS.items())
        for method, figures in published.items()
    ]
    return Sweep("BCFS-Net, Table 8: DFM and WSM in other networks", "bowfire", rows, BCFSNET_COLUMNS)
