"""BCFS-Net without each of its modules. The paper shows these only as plots; the page has the loss curves."""

from mffl_jax.experiments.sweep_definition import BCFSNET_COLUMNS, IMAGE_DATASETS, Row, Sweep


def get_sweep() -> Sweep:
    variants = {"No_R": {"model.dfm": False}, "No_S": {"model.wsm": False}, "BCFS-Net": {}}
    rows = [
        Row(f"{dataset}: {variant}", overrides, config=config)
        for config, dataset in IMAGE_DATASETS.items()
        for variant, overrides in variants.items()
    ]
    return Sweep("BCFS-Net, Figures 8 and 9: ablations", "bowfire", rows, BCFSNET_COLUMNS)
