"""MFFLNet on LFVR's first split. The paper reports 95.64% accuracy over the three splits (Table 8)."""

from ml_collections import ConfigDict

from mffl_jax.recipes import video_defaults


def get_config() -> ConfigDict:
    config = video_defaults()
    config.data.name = "lfvr"
    config.data.source = "data/lfvr"
    config.data.num_frames = 32
    config.init.weights = "k710"
    return config
