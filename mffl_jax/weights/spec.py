"""What a model is, apart from its weights: its network, its classes and its input."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from mffl_jax import models, own_code
from mffl_jax.errors import UserError
from mffl_jax.files import with_tuples
from mffl_jax.media.preprocessing import Preprocessing

FORMAT_VERSION = 2
Variables = dict[str, Any]  # Flax's {"params": ..., "batch_stats": ...}


@dataclasses.dataclass(frozen=True)
class ModelSpec:
    architecture: str  # one of ours, or FILE.py:Class
    options: dict[str, Any]
    classes: tuple[str, ...]  # empty for a trunk with no head
    preprocessing: Preprocessing
    code: dict[str, str] = dataclasses.field(default_factory=dict, repr=False)  # for each of `own_modules`

    @property
    def own_modules(self) -> dict[str, str]:
        """The FILE.py:Class of the "network" and of the "block", where they are the user's."""
        named = {"network": self.architecture, "block": self.options.get("block", "")}
        return {role: name for role, name in named.items() if own_code.is_reference(name)}

    def network(self, dtype: DTypeLike = jnp.float32) -> Any:
        """Plain Flax, as written. Modules with a field `dtype` compute in that precision."""
        own = {role: own_code.load_class(name, self.code[role]) for role, name in self.own_modules.items()}
        kind, options = own.get("network") or models.architecture(self.architecture), {**self.options, "dtype": dtype}
        if block := own.get("block"):
            declared = {name: options.pop(f"block_{name}") for name in own_code.own_fields(block)}
            # A subclass of MFFL also takes MFFL's settings.
            shared = {"dtype", *(own_code.field_names(models.MFFL) if issubclass(block, models.MFFL) else ())}
            shared &= own_code.field_names(block) & set(options)
            options["block"] = functools.partial(block, **{name: options[name] for name in shared} | declared)
        if "dtype" not in own_code.field_names(kind):
            del options["dtype"]
        return kind(num_classes=len(self.classes), **options)

    def clips(self, count: Any) -> jax.ShapeDtypeStruct:
        side = self.preprocessing.size
        return jax.ShapeDtypeStruct((count, self.preprocessing.num_frames, side, side, 3), np.uint8)

    def initialise(self, key: jax.Array) -> Variables:
        clip = jnp.zeros(self.clips(1).shape, np.uint8)
        return dict(self.network().init(key, clip, False, mutable=["params", "batch_stats"]))

    def shapes(self) -> Variables:
        return jax.eval_shape(lambda: self.initialise(jax.random.key(0)))

    def to_json(self) -> dict[str, Any]:
        """Without the code, which is never run just because it was stored."""
        fields = dataclasses.asdict(self)
        del fields["code"]
        return {"format_version": FORMAT_VERSION, **fields}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> ModelSpec:
        options = with_tuples(stored["options"])
        if stored["format_version"] == 1 and stored["architecture"] == "mfflnet":
            options |= {"kernel_sizes": (3, 5, 7), "finder_block": None}
        if stored["architecture"] in ("mfflnet", "uniformerv2"):
            # A model that does not say which ViT it has has CLIP's.
            options = {"quick_gelu": True, "pre_norm": True, "epsilon": 1e-5} | options
        return cls(stored["architecture"], options, tuple(stored["classes"]), Preprocessing(**stored["preprocessing"]))

    def require_trust(self, trust_code: bool, holder: object) -> None:
        if self.own_modules and not trust_code:
            raise UserError(
                f"{holder} carries Python code ({', '.join(self.own_modules.values())}), which would run with your "
                "rights. If you trust it, pass --trust-code (in Python, trust_code=True)."
            )
