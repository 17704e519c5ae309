"""BCFS-Net on Outdoor Fire. The paper reports 96.46% accuracy (Table 2)."""

from ml_collections import ConfigDict

from mffl_jax.recipes import image_defaults


def get_config() -> ConfigDict:
    config = image_defaults()
    config.data.name = "outdoor_fire"
    config.data.source = "data/outdoor_fire"
    return config
