"""BCFS-Net on Fire Smoke. The paper reports 81.66% accuracy (Table 3)."""

from ml_collections import ConfigDict

from mffl_jax.recipes import image_defaults


def get_config() -> ConfigDict:
    config = image_defaults()
    config.data.name = "fire_smoke"
    config.data.source = "data/fire_smoke"
    return config
