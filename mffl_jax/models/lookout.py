"""The lookout: a small network that marks where smoke has appeared in a fixed camera's picture."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from mffl_jax.models.layers import ZEROS, BatchNorm, conv2d
from mffl_jax.models.mffl import MFFL

_NEVER = -1e4  # a logit that no maximum picks
_RARITY = 4.0  # half of the training crops hold smoke; a real still is less likely to, by these log-odds


class Lookout(nn.Module):
    """uint8 [B, T, H, W, 3], with the newest frame last -> logits [B, H / 8, W / 8, K]. Class 0 is the quiet one."""

    num_classes: int
    width: int = 48
    mffl: bool = False  # True mixes the frames with MFConv3D and FSTFL; False stacks them as channels
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, clips: jax.Array, train: bool = False) -> jax.Array:
        def normalised(convolution: nn.Conv, x: jax.Array) -> jax.Array:
            return nn.relu(BatchNorm(name=f"{convolution.name}_norm")(convolution(x), train))

        def stem(x: jax.Array, width: int) -> jax.Array:
            x = normalised(nn.Conv(2 * width // 3, (4, 4), 4, use_bias=False, dtype=self.dtype, name="patches"), x)
            return normalised(conv2d(width, 3, self.dtype, "halve", stride=2, bias=False), x)

        frames = jnp.unstack(clips.astype(jnp.float32), axis=1)
        now = frames[-1] / 64 - 2
        # Smoke is a change of a few grey levels, and a car one of a hundred. A root brings them closer.
        changes = [(change := frames[-1] - frame) * jax.lax.rsqrt(16 + 4 * abs(change)) for frame in frames[:-1]]
        if self.mffl:
            x = stem(jnp.stack([*changes, now], axis=1), self.width // 2)  # [B, T, H / 8, W / 8, C]
            x += MFFL(zero_shortcut=True, name="mffl")(x, train)
            x = jnp.concat(jnp.unstack(x, axis=1), axis=-1)
            x = normalised(conv2d(self.width, 1, self.dtype, "join", bias=False), x)
        else:
            x = stem(jnp.concat([*changes, now], axis=-1), self.width)
        for i, dilation in enumerate((1, 2, 1)):
            x += normalised(conv2d(self.width, 3, self.dtype, f"context_{i}", dilation=dilation, bias=False), x)
        rare = nn.initializers.constant(-4 - _RARITY)
        odds = nn.Dense(self.num_classes - 1, kernel_init=ZEROS, bias_init=rare, name="head")(x.astype(jnp.float32))
        return jnp.concat([jnp.zeros_like(odds[..., :1]), odds], axis=-1)

    @nn.nowrap
    def loss(self, logits: jax.Array, batch: dict[str, jax.Array]) -> jax.Array:
        """A box is mostly air, and one hot cell is an alarm. So the hottest cells count, in boxes and outside them."""
        odds, boxes = nn.logsumexp(logits[..., 1:], axis=-1) + _RARITY, batch["boxes"]  # [B, h, w], [B, N, 4]
        on, near = _covered(boxes, odds.shape, margin=0.5), _covered(boxes, odds.shape, margin=2)
        has_box = on.any(axis=(1, 2))
        missed = has_box * nn.softplus(-jnp.where(on, odds, _NEVER).max(axis=(1, 2)))
        false = nn.softplus(nn.logsumexp(jnp.where(near, _NEVER, odds), axis=(1, 2)))
        # This spreads the heat over the plume and no further, which gives an alarm its box.
        inside, rim = _covered(boxes, odds.shape, margin=0), near & ~on
        outline = _mean(nn.softplus(-odds), inside) + _mean(nn.softplus(odds), rim)
        return (missed + 2 * false + 0.15 * outline).mean()


def _covered(boxes: jax.Array, shape: tuple[int, ...], margin: float) -> jax.Array:
    """[B, h, w]: the cells whose centres are within `margin` cells of a box. Rows of zeros are no boxes."""
    left, top, right, bottom = jnp.unstack(boxes[..., None, None, :], axis=-1)  # each [B, N, 1, 1]
    (_, rows, columns), is_box = shape, right > left
    y, x = jnp.arange(rows)[:, None] + 0.5, jnp.arange(columns) + 0.5
    across = (x >= left * columns - margin) & (x <= right * columns + margin)
    return (is_box & across & (y >= top * rows - margin) & (y <= bottom * rows + margin)).any(axis=1)


def _mean(x: jax.Array, cells: jax.Array) -> jax.Array:
    return (x * cells).sum(axis=(1, 2)) / jnp.maximum(cells.sum(axis=(1, 2)), 1)
