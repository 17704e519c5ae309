"""The default model: CLIP's image tower under a head of text prompts and a small fitted part."""

import dataclasses
import hashlib
import logging
import tomllib
from collections.abc import Mapping
from pathlib import Path

import jax
import numpy as np
import safetensors.numpy
from flax.traverse_util import unflatten_dict

from mffl_jax.errors import UserError
from mffl_jax.files import bundled_folder, cache_folder, made_once
from mffl_jax.labels.names import class_name, ordered_classes
from mffl_jax.labels.text import read_lines
from mffl_jax.media.preprocessing import Preprocessing
from mffl_jax.models.prompts import MEMORY_SLOTS, TextTower
from mffl_jax.weights.folder import Model, load_model, save_model

_log = logging.getLogger(__name__)
_PREPROCESSING = Preprocessing(num_frames=2, size=224, resize="squeeze", test_views=1)
FITTED_HEAD = Path(__file__).with_name("default_head.safetensors")  # `python -m fitting.head` makes it
FINDER_BLOCK = 8
FITTED_CLASSES = ("fire", "smoke")
# For any other class: the prompts' odds as they are, and a finder that finds nothing.
UNFITTED = {"calibration": (1.0, 0.0, 0.0, -30.0), "finder/out/kernel": 0.0, "finder/out/bias": -30.0}

Prompts = dict[str, list[str]]  # whole sentences, by class


def read_prompts(name: str = "default") -> Prompts:
    path = bundled_folder("configs") / "prompts.toml" if name == "default" else Path(name).expanduser()
    try:
        content = tomllib.loads("".join(line.rstrip("\r\n") + "\n" for line in read_lines(path)))
    except ValueError as error:
        raise UserError(f"{path} is not TOML: {error}") from error
    if unknown := sorted(content.keys() - {"template", "classes"}):
        raise UserError(f"{path} has the key {unknown[0]!r}, but may hold only a template and a [classes] table.")
    template, classes = content.get("template", "{}"), content.get("classes")
    if not isinstance(template, str) or "{}" not in template:
        raise UserError(f'{path}: the template must hold {{}} where the prompt goes, as in "a photo of {{}}".')
    prompts: Prompts = {}
    for label, texts in classes.items() if isinstance(classes, dict) else ():
        if not (isinstance(texts, list) and texts and all(isinstance(text, str) and text.strip() for text in texts)):
            raise UserError(f'{path}: the class {label} needs a list of prompts, like ["fog", "clouds"].')
        sentences = (" ".join(template.replace("{}", text).split()) for text in texts)
        prompts.setdefault(class_name(label), []).extend(sentences)
    if "normal" not in prompts or len(prompts) < 2:
        raise UserError(f"{path} needs a [classes] table with prompts for normal and at least one other class.")
    return {label: prompts[label] for label in ordered_classes(prompts)}


def prompt_model(prompts: Prompts) -> Model:
    """Made on first use, then read from the cache as an ordinary model folder."""

    def make(folder: Path) -> None:
        _log.info("Making the model for these prompts; this happens once")
        model = with_fitted_head(prompts_alone(prompts), safetensors.numpy.load_file(FITTED_HEAD))
        save_model(folder, model, {"prompts": prompts})

    key = hashlib.sha256(repr((prompts, _PREPROCESSING, MEMORY_SLOTS)).encode() + FITTED_HEAD.read_bytes()).hexdigest()[
        :12
    ]
    return load_model(made_once(cache_folder() / "models" / f"prompts-{key}", make))


def embed_texts(texts: list[str]) -> np.ndarray:
    """CLIP's embeddings [N, 512] of sentences."""
    # Imported here, like the next function's, because a cached model needs none of them.
    from tokenizers import Padding, Tokenizer

    from mffl_jax.weights.pretrained import CLIP_WEIGHTS, clip_file
    from mffl_jax.weights.torch_files import read_tensors
    from mffl_jax.weights.torch_names import from_torch

    tower, tokenizer = TextTower(), Tokenizer.from_file(str(clip_file("tokenizer.json")))
    encodings = tokenizer.compile().encode_batch(texts, padding=Padding())
    if len(encodings[0].ids) > tower.context:
        raise UserError(f"The prompt {max(texts, key=len)[:80]!r}... is past CLIP's limit of {tower.context} tokens.")
    tokens = np.array([encoding.ids for encoding in encodings])
    stored, _ = read_tensors(clip_file(CLIP_WEIGHTS))
    tensors = {f"backbone.{name}": value for name, value in stored.items() if name.startswith("transformer.")}
    tensors |= {f"backbone.transformer.norm.{leaf}": stored[f"ln_final.{leaf}"] for leaf in ("weight", "bias")}
    tensors["words"], tensors["positions"] = stored["token_embedding.weight"], stored["positional_embedding"]
    tensors["projection"] = stored["text_projection"]
    variables = from_torch(tensors, jax.eval_shape(tower.init, jax.random.key(0), tokens), CLIP_WEIGHTS)
    with jax.default_matmul_precision("highest"):
        return np.asarray(jax.jit(tower.apply)(variables, tokens))


def prompts_alone(prompts: Prompts) -> Model:
    from mffl_jax.weights.pretrained import CLIP_WEIGHTS, clip_file, load_pretrained

    head = {"prompts": embed_texts([text for texts in prompts.values() for text in texts])}
    with safetensors.safe_open(clip_file(CLIP_WEIGHTS), "numpy") as tensors:
        head["projection"] = tensors.get_tensor("visual.proj")
    trunk = load_pretrained("clip")
    options = {
        **trunk.spec.options,
        "input_scaling": "clip",
        "prompts_per_class": tuple(map(len, prompts.values())),
    }
    spec = dataclasses.replace(trunk.spec, options=options, classes=tuple(prompts), preprocessing=_PREPROCESSING)
    return Model(spec, {"params": {**trunk.variables["params"], "head": head}})


def with_fitted_head(model: Model, fitted: Mapping[str, np.ndarray]) -> Model:
    """The last axis of each of `UNFITTED`'s tensors is for `FITTED_CLASSES`, and is rearranged for the model's."""
    tensors = dict(fitted)
    for name, default in UNFITTED.items():
        columns = dict(zip(FITTED_CLASSES, fitted[name].T, strict=True))
        other = np.full(fitted[name].shape[:-1], default, np.float32)
        tensors[name] = np.stack([columns.get(label, other) for label in model.spec.classes[1:]], axis=-1)
    params = model.variables["params"]
    for name, width in zip(("patch_memory", "scene_memory"), params["head"]["projection"].shape, strict=True):
        tensors[f"{name}/keys"] = np.zeros((MEMORY_SLOTS, width), np.float32)
        tensors[f"{name}/shifts"] = np.zeros((MEMORY_SLOTS, len(model.spec.classes) - 1), np.float32)
    spec = dataclasses.replace(model.spec, options=model.spec.options | {"finder_block": FINDER_BLOCK})
    return Model(spec, {"params": params | {"head": params["head"] | unflatten_dict(tensors, sep="/")}})
