"""Attention and the MLP on 2-D rows, with their norms folded into their weights."""

import math
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp

from mffl_jax.models.fast.folding import Affine, Linear, layer_norm, product, standardize
from mffl_jax.models.fast.gelu import quick_gelu
from mffl_jax.models.fast.runtime import Call, Runtime


def attention(call: Call, x: jax.Array, length: int | None = None, first_only: bool = False) -> jax.Array:
    """Tokens past `length` are padding. With `first_only` the result is the first token's alone, as [..., 1, C]."""
    *outer, tokens, width = x.shape
    heads, rows, length = call.module.heads, _rows(call, x), length or tokens
    unit, qkv = _normalize(call, rows, Linear.of(call.params["qkv"]))
    unit, out = unit.reshape(-1, tokens, width), Linear.of(call.params["out"])
    query, key, value = _split(qkv)
    if first_only:
        pooled = _attend_once(query(unit[:, 0]), unit, key, value, heads, length)
        return x[..., :1, :].astype(jnp.float32) + out(pooled).reshape(*outer, 1, width)

    # Softmax ignores the keys' bias, and its rows sum to one, so the values' bias can follow it.
    out = Linear(out.kernel, out.bias + (value.bias[:, None] * out.kernel).sum(0))
    mixed = _mix(call, unit, qkv.kernel, query.bias, length)
    return (rows + out(mixed.reshape(rows.shape))).reshape(x.shape)


def token_multiple(call: Call, tokens: int, width: int) -> int:
    """The attention kernel copies tokens eight at a time, and cuDNN's backward pass refuses an odd number."""
    if _kernel_fits(call.runtime, tokens + -tokens % 8, width, call.module.heads):
        return 8
    return 2 if call.training and "cudnn" in call.runtime.forms else 1


def _kernel_fits(runtime: Runtime, tokens: int, width: int, heads: int) -> bool:
    if "attention_kernel" not in runtime.forms:
        return False
    from mffl_jax.models.fast import attention_kernel  # Pallas takes a second to import

    return attention_kernel.fits(tokens, width, heads)


def _mix(call: Call, x: jax.Array, kernel: jax.Array, query_bias: jax.Array, length: int) -> jax.Array:
    runtime, heads, (frames, tokens, width) = call.runtime, call.module.heads, x.shape
    shared_out = frames % runtime.device_count == 0
    if shared_out and _kernel_fits(runtime, tokens, width, heads):
        from mffl_jax.models.fast import attention_kernel

        return runtime.on_each_device(partial(attention_kernel.attention, length=length), x, kernel, query_bias)
    if shared_out and "cudnn" in runtime.forms and width // heads in range(8, 129, 8):
        even = jnp.pad(x, ((0, 0), (0, tokens % 2 * call.training), (0, 0)))
        return runtime.on_each_device(partial(_cudnn, heads=heads, length=length), even, kernel, query_bias)[:, :tokens]
    # Written out, because JAX's own form refuses float16 on a CPU.
    q, k, v = jnp.split(product(x.reshape(-1, width), kernel), 3, axis=1)
    q, k, v = (p.reshape(frames, tokens, heads, -1).swapaxes(1, 2) for p in (q + query_bias.astype(x.dtype), k, v))
    scores = jnp.einsum("nhqd,nhkd->nhqk", q, k[:, :, :length], preferred_element_type=jnp.float32)
    weights = nn.softmax(scores * q.shape[-1] ** -0.5).astype(x.dtype)
    return (weights @ v[:, :, :length]).swapaxes(1, 2).reshape(x.shape)


def _cudnn(x: jax.Array, kernel: jax.Array, query_bias: jax.Array, heads: int, length: int) -> jax.Array:
    # Three products, since slicing one would copy the activations.
    query, key, value = jnp.split(kernel.astype(x.dtype), 3, axis=1)
    # The barriers keep XLA from merging them, and let each add its gradient onto the last one's.
    rows = x.reshape(-1, x.shape[-1])
    second = jax.lax.optimization_barrier(rows)
    third = jax.lax.optimization_barrier(second)
    q, k, v = (
        p.reshape(*x.shape[:2], heads, -1) for p in (Linear(query, query_bias)(rows), second @ key, third @ value)
    )
    lengths = jnp.full(len(x), length, jnp.int32) if length < x.shape[1] else None
    return jax.nn.dot_product_attention(q, k, v, key_value_seq_lengths=lengths, implementation="cudnn").reshape(x.shape)


def cross_attention(call: Call, summary: jax.Array, tokens: jax.Array) -> jax.Array:
    params, dtype = call.params, call.module.dtype
    (query, key, value), norm = _split(Linear.of(params["qkv"])), Affine(**params["token_norm"])
    wanted = query(layer_norm(summary, params["query_norm"])).astype(dtype)
    unit, heads = standardize(tokens, dtype), call.module.heads
    pooled = _attend_once(wanted, unit, key.after(norm), value.after(norm), heads, tokens.shape[1])
    return Linear.of(params["out"])(pooled)


def _split(qkv: Linear) -> list[Linear]:
    return [Linear(*pair) for pair in zip(jnp.split(qkv.kernel, 3, 1), jnp.split(qkv.bias, 3), strict=True)]


def _attend_once(query: jax.Array, tokens: jax.Array, key: Linear, value: Linear, heads: int, length: int) -> jax.Array:
    """Attention of one projected query [N, C] over the first `length` of tokens [N, L, C] -> [N, C].

    The key and value projections act on the query and on the pooled tokens, never on all L tokens.
    """
    width, dtype = tokens.shape[-1], tokens.dtype
    keys, values = (part.kernel.astype(dtype).reshape(width, heads, -1) for part in (key, value))
    wanted = jnp.einsum("nhd,chd->nhc", query.reshape(-1, heads, width // heads), keys)
    scores = jnp.einsum("nhc,nlc->nhl", wanted, tokens, preferred_element_type=jnp.float32)
    weights = nn.softmax(scores[..., :length] * (width // heads) ** -0.5).astype(dtype)
    weights = jnp.pad(weights, ((0, 0), (0, 0), (0, tokens.shape[1] - length)))
    pooled = jnp.einsum("nhc,chd->nhd", jnp.einsum("nhl,nlc->nhc", weights, tokens), values)
    return pooled.reshape(-1, width) + value.bias.astype(dtype)


def mlp(call: Call, x: jax.Array, train: bool = False) -> jax.Array:
    runtime, rows = call.runtime, _rows(call, x)
    (unit, up), down = _normalize(call, rows, Linear.of(call.params["up"])), Linear.of(call.params["down"])
    if not call.module.quick_gelu:
        return (rows + down(nn.gelu(up(unit), approximate=False))).reshape(x.shape)
    if "mlp_kernel" in runtime.forms:
        from mffl_jax.models.fast import mlp_kernel  # Pallas takes a second to import

        each, left_over = divmod(math.prod(x.shape[:-1]), runtime.device_count)
        if not left_over and mlp_kernel.fits(each, x.shape[-1]):
            return (rows + runtime.on_each_device(mlp_kernel.mlp, unit, up, down)).reshape(x.shape)
    return (rows + down(quick_gelu(up(unit)))).reshape(x.shape)


def _rows(call: Call, x: jax.Array) -> jax.Array:
    """With no reshape between a LayerNorm and its neighbours, XLA makes one kernel of it on a GPU, not three."""
    return call.runtime.pin(x.reshape(-1, x.shape[-1]))


def _normalize(call: Call, x: jax.Array, layer: Linear) -> tuple[jax.Array, Linear]:
    """An input and a layer whose product is layer(LayerNorm(x)). Folded, the backward pass stores and sums less."""
    norm, dtype, epsilon = call.params["norm"], call.module.dtype, call.module.epsilon
    if call.training:
        return call.runtime.pin(standardize(x, dtype, epsilon)), layer.after(Affine(**norm))
    return call.runtime.pin(layer_norm(x, norm, epsilon).astype(dtype)), layer
