"""BCFS-Net on BoWFire. The paper reports 88.89% accuracy (Table 1)."""

from ml_collections import ConfigDict

from mffl_jax.recipes import image_defaults


def get_config() -> ConfigDict:
    config = image_defaults()
    config.data.name = "bowfire"
    config.data.source = "data/bowfire"
    config.model.threshold = 0.5
    return config
