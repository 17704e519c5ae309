"""MFFLNet on FSVR. The paper reports 79.54% accuracy, as the mean of three seeds (Table 4)."""

from ml_collections import ConfigDict

from mffl_jax.recipes import video_defaults


def get_config() -> ConfigDict:
    config = video_defaults()
    config.data.name = "fsvr"
    config.data.source = "data/fsvr"
    config.init.weights = "k710"
    return config
