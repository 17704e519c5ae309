"""What VideoSwin, MViTv2 and I3D share: stages, each with twice the channels and half the side of the last."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from mffl_jax.errors import UserError
from mffl_jax.models.layers import scale_pixels


class StagedNetwork(nn.Module):
    num_classes: int  # 0 leaves out the head, and the output is the clip's feature
    channels: int = 0  # of the first stage
    stages: tuple[int, ...] = ()  # the number of blocks in each
    dropout: float = 0.5
    input_scaling: str = "kinetics"
    dtype: DTypeLike = jnp.float32  # of the products; weights and statistics stay float32

    @nn.nowrap
    def scale(self, clips: jax.Array) -> jax.Array:
        if self.channels < 1:
            raise UserError(f"model.channels is {self.channels}, but must be at least 1.")
        if not (1 <= len(self.stages) <= 4 and all(isinstance(blocks, int) and blocks > 0 for blocks in self.stages)):
            raise UserError(f"model.stages is {self.stages}, but must be one to four counts of blocks, as in 2,2,6,2.")
        return scale_pixels(clips, self.input_scaling)


def first_heads(channels: int, head_width: int) -> int:
    """The first stage's attention heads. Channels that do not divide into such heads make one."""
    return 1 if channels % head_width else channels // head_width
