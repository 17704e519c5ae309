"""Every fast form: what it stands in for, and where it can run."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike

from mffl_jax.devices import nvidia_generation
from mffl_jax.models.bcfsnet import DFM, BCFSNet, ConvNorm, Halve
from mffl_jax.models.fast import convolutions, depthwise, mffl, transformer, vit, winograd, wsm
from mffl_jax.models.fast.runtime import row_major
from mffl_jax.models.layers import BatchNorm
from mffl_jax.models.mffl import FSTFL, MFFL, MFConv3D
from mffl_jax.models.mfflnet import MFFLNet
from mffl_jax.models.transformer import Attention, Mlp
from mffl_jax.models.uniformerv2 import CrossAttention, UniFormerV2
from mffl_jax.models.vit import Embedding


@dataclass(frozen=True)
class Form:
    name: str
    # Each class that it stands in for, with the fingerprint of the code that it was written for. None: any code.
    literals: Mapping[type[nn.Module], str | None]
    function: Callable[..., Any] | None  # None: other forms look for this one's name, and take another path
    takes: Callable[[Any], bool] = lambda module: True
    runs_on: Callable[[Any, DTypeLike], bool] = lambda device, dtype: True
    needs: tuple[str, ...] = ()  # forms above this one
    if_faster: bool = False  # off until a check has found it right and faster


def _cpu(device: Any, dtype: DTypeLike) -> bool:
    return device.platform == "cpu"


def _gpu(device: Any, dtype: DTypeLike) -> bool:
    return device.platform == "gpu"


def _ampere(device: Any, dtype: DTypeLike) -> bool:
    return nvidia_generation(device) >= 8 and dtype != jnp.float32


def _hopper(device: Any, dtype: DTypeLike) -> bool:
    return nvidia_generation(device) == 9 and dtype == jnp.bfloat16


_TRUNKS: dict[type[nn.Module], str | None] = {MFFLNet: None, UniFormerV2: None}
# After editing a literal module, change its fingerprint only once its fast form computes the same again.
FORMS = (
    Form("layouts", {MFFL: None, ConvNorm: None, BatchNorm: None}, row_major, runs_on=_gpu),
    Form("pointwise", {nn.Conv: None}, convolutions.pointwise, convolutions.is_pointwise),
    Form("winograd", {nn.Conv: None}, winograd.convolve, winograd.suits, runs_on=_cpu),
    Form("depthwise", {nn.Conv: None}, depthwise.layer, depthwise.suits, runs_on=_cpu),
    Form("pooling", {Halve: "96600f23"}, convolutions.halve),
    Form("dfm", {DFM: "c8074fa6"}, convolutions.dfm),
    Form(
        "dfm_blocks",
        {DFM: None},
        None,
        lambda module: module.stride == 2,
        runs_on=_ampere,
        needs=("dfm",),
        if_faster=True,
    ),
    Form("wsm", {BCFSNet: "12d921a6"}, wsm.network, lambda module: module.wsm, runs_on=_ampere, if_faster=True),
    Form("mfconv3d", {MFConv3D: "c2c85351"}, mffl.mfconv3d, lambda module: all(k % 2 for k in module.kernel_sizes)),
    Form("time_kernel", {MFConv3D: None}, None, runs_on=_hopper, needs=("mfconv3d",), if_faster=True),
    Form("fstfl", {FSTFL: "c5ac4911"}, mffl.fstfl),
    Form("embedding", {Embedding: "e011e5b4"}, vit.embedding),
    Form("attention", {Attention: "ae05147a"}, transformer.attention, lambda module: not module.causal),
    Form("cudnn", {Attention: None}, None, runs_on=_ampere, needs=("attention",)),
    Form("mlp", {Mlp: "10688b79"}, transformer.mlp, lambda module: not module.dropout),
    Form("cross_attention", {CrossAttention: "5aaa545d"}, transformer.cross_attention),
    Form("trunk", {MFFLNet: "59af55ec", UniFormerV2: "487bc42a"}, vit.trunk, needs=("embedding", "attention", "mlp")),
    Form("mlp_kernel", _TRUNKS, None, runs_on=_hopper, needs=("trunk",), if_faster=True),
    Form("attention_kernel", _TRUNKS, None, runs_on=_hopper, needs=("trunk",), if_faster=True),
)
# The trunk only calls these, so editing them leaves it valid.
CALLED_BY_TRUNK = (MFFL, MFConv3D, CrossAttention)
# What needs no particular device, and so suits a CPU and an export.
PORTABLE = frozenset(form.name for form in FORMS if form.runs_on is Form.runs_on)
