"""MFFLNet on your own videos or images. It starts as the default model, with MFFL blocks that do nothing yet."""

from ml_collections import ConfigDict

from mffl_jax.recipes import video_defaults


def get_config() -> ConfigDict:
    config = video_defaults()
    config.data.update(num_frames=2, resize="squeeze", augment="flip", test_views=1)
    config.model.update(zero_shortcut=True, input_scaling="clip")
    config.init.update(weights="clip", prompts="default")
    config.train.update(epochs=5, batch_size=8, learning_rate=3e-6, warmup_epochs=1.0)
    return config
