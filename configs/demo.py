"""A small MFFLNet on synthetic clips, with no download. Its look-alikes differ only in how they move."""

from ml_collections import ConfigDict

from mffl_jax.recipes import video_defaults


def get_config() -> ConfigDict:
    config = video_defaults()
    config.data.update(name="demo", num_frames=8, size=32, augment="flip")
    config.model.update(width=48, depth=3, heads=3, patch_size=8, mffl_blocks=(1, 2), dropout=0.1)
    config.train.update(epochs=15, batch_size=16, learning_rate=2e-3, warmup_epochs=2.0, clip_norm=1.0)
    return config
