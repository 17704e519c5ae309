"""The lookout, on FIgLib or on your own fixed cameras' stills."""

from ml_collections import ConfigDict

from mffl_jax.recipes import lookout_defaults


def get_config() -> ConfigDict:
    config = lookout_defaults()
    config.data.source = "data/figlib"
    return config
