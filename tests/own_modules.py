"""Modules as a researcher would write them, in stock Flax layers."""

from __future__ import annotations

import flax.linen as nn

from mffl_jax.models import MFFL, MFFLNet


class Net(nn.Module):
    num_classes: int
    width: int = 6
    rate: float = 0
    shape: tuple[int, ...] = (4, 4)
    extra: int | None = None

    @nn.compact
    def __call__(self, clips, train):
        x = nn.Conv(self.width, (1, *self.shape), (1, *self.shape))(clips / 255)
        x = nn.relu(nn.BatchNorm(use_running_average=not train)(x))
        x = nn.Dropout(0.5, deterministic=not train)(x).mean(axis=(2, 3))
        # These weights depend on the number of frames.
        return nn.Dense(self.num_classes, name="head")(x.reshape(x.shape[0], -1)) + self.param(
            "bias", nn.initializers.zeros, ()
        )


class Block(nn.Module):
    width: int = 5

    @nn.compact
    def __call__(self, x, train):
        hidden = nn.BatchNorm(use_running_average=not train)(nn.Conv(self.width, (3, 1, 1))(x))
        return nn.Dense(x.shape[-1])(nn.Dropout(0.5, deterministic=not train)(hidden))


class HalfMFFL(MFFL):
    def __call__(self, x, train):
        return super().__call__(x, train) / 2


class Doubled(MFFLNet):
    def __call__(self, clips, train):
        return 2 * super().__call__(clips, train)
