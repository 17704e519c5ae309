"""MFFLNet on FSVR, from a start that already works, with a recipe that tries not to spoil it. Not the paper's."""

from ml_collections import ConfigDict

from mffl_jax.recipes import video_defaults


def get_config() -> ConfigDict:
    config = video_defaults()
    config.data.update(name="fsvr", source="data/fsvr")
    config.model.update(zero_shortcut=True, input_scaling="clip")
    config.init.update(weights="clip", prompts="default", finder=False)
    config.train.update(layer_decay=0.65, balance=True, label_smoothing=0.1, ema=0.999, select_by="balanced_accuracy")
    return config
