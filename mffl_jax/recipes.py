"""Every config field and its default: the papers' recipes and the lookout's. A file in `configs/` changes a few."""

from collections.abc import Container
from contextlib import nullcontext
from typing import Any

from ml_collections import ConfigDict


class Section(ConfigDict):
    """Remembers which fields were set after it was made. A user's own network keeps its defaults for the others."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        object.__setattr__(self, "assigned", set())
        super().__init__(*args, **kwargs)
        self.assigned.clear()

    def __setitem__(self, key: str, value: Any) -> None:
        if key == "name" and isinstance(value, type):
            self.assigned.clear()  # they were for another network
        # In Python a module's class may stand where its file's name would.
        with self.ignore_type() if isinstance(value, type) or isinstance(self.get(key), type) else nullcontext():
            super().__setitem__(key, value)
        self.assigned.add(key)


def video_defaults() -> ConfigDict:
    """MFFLNet's recipe."""
    return ConfigDict(
        {
            "seed": 220,
            "data": {
                "name": "folder",  # a builder in tfds_builders/, or "demo"
                "source": "",  # the dataset's folder, archive or label list
                "classes": (),  # the names of a label list's ids 0, 1, ...
                "lists": (),  # label lists inside the source, where a builder cannot find them itself
                "folds": 0,  # from 2: deal all the examples into this many folds, keeping each source whole
                "fold": 1,  # the one to test on, or which of LFVR's three splits; 0 holds no test split out
                "skip_unreadable": False,
                "num_frames": 16,
                "size": 224,
                # "crop": short side, then the centre; "squeeze": the whole frame; "scan": a fixed camera's still and
                # earlier ones, in crops of `size` for training and whole for testing
                "resize": "crop",
                # "paper": RandAugment, random crop and flip; "flip"; "none"; for a scan, "drawn": plumes and nuisances
                "augment": "paper",
                "repeats": 1,  # training examples in an epoch, for each of the dataset's
                "test_views": 2,
                "workers": -1,  # processes that prepare batches; -1 chooses from the machine
            },
            "model": Section(
                {
                    "name": "mfflnet",  # or "uniformerv2", or FILE.py:Class for your own
                    "width": 768,
                    "depth": 12,
                    "heads": 12,
                    "patch_size": 16,
                    "dropout": 0.3,
                    "input_scaling": "kinetics",  # the paper's constants; or "clip", CLIP's own
                    "mffl_blocks": (8, 9, 10, 11),  # the blocks that MFFL precedes (Table 5); () is the baseline
                    "block": "",  # FILE.py:Class puts your own module in MFFL's place
                    "kernel_sizes": (3, 5, 7),  # MFConv3D's scales, in frames
                    "mfconv3d": True,  # False leaves FSTFL alone (Table 6)
                    "zero_shortcut": False,  # True makes a fresh MFFL block the identity
                    "local_mhra": 1,  # UniFormerV2's local modules in each block: 0, 1 or 2
                    "plain_convolutions": False,  # True runs the network as written, with no fast forms
                }
            ),
            "init": {
                "weights": "none",  # "k710", "k400", "clip", "none", a checkpoint file or a model folder
                "prompts": "",  # start from the prompt head: "default", or a prompts file
                "finder": True,  # False leaves out the default model's fitted part, which has seen other fire data
            },
            "train": {
                "epochs": 30,
                "batch_size": 4,  # over all devices
                "learning_rate": 2e-5,  # the peak; never scaled by the batch size
                "warmup_epochs": 5.0,
                "rate_floor": 0.1,  # the first and last rate, as a share of the peak
                "weight_decay": 0.01,
                "clip_norm": 20.0,  # 0 turns clipping off
                "freeze_trunk": False,
                "layer_decay": 1.0,  # each block of a ViT's trunk learns at this share of the rate of the one above it
                "balance": False,  # True draws every class equally often
                "label_smoothing": 0.0,
                "ema": 0.0,  # the decay of an average of the weights, which is then validated and kept; 0 is none
                "select_by": "accuracy",  # or "balanced_accuracy", "macro_f1", "loss": on the validation split
                "patience": 0,  # stop after this many epochs with no better model; 0 never stops early
                "accumulation": 1,  # parts that each batch is split into, to save memory
                "remat": False,  # recompute each block in the backward pass, to save memory
                "precision": "auto",  # or "float32", "bfloat16", "float16"
                "checkpoint_minutes": 5.0,
                "checkpoints_kept": 2,
            },
            "eval": {"batch_size": 0},  # examples over all devices; 0 chooses from the device
        }
    )


def image_defaults() -> ConfigDict:
    """BCFS-Net's recipe: an image is a one-frame clip."""
    config = video_defaults()
    config.data.update(num_frames=1, resize="squeeze", augment="none", test_views=1)
    config.model = Section(
        {
            "name": "bcfsnet",  # or "resnet18", "vgg16", FILE.py:Class
            "dfm": True,  # False is No_R
            "wsm": True,  # False is No_S
            "threshold": 0.4,  # the paper's T
            "keep": "similar",  # the mask keeps distances below T; "different" keeps the rest (eq. 8)
            "plain_convolutions": config.model.plain_convolutions,
        }
    )
    config.train.update(
        epochs=500,
        batch_size=64,
        learning_rate=1e-4,
        warmup_epochs=0.0,
        rate_floor=1.0,
        weight_decay=0.0,
        clip_norm=0.0,
    )
    return config


def lookout_defaults() -> ConfigDict:
    """A clip is a still, after those of about 9, 3 and 1 minutes before."""
    config = video_defaults()
    config.data.update(name="figlib", num_frames=4, size=96, resize="scan", augment="drawn", repeats=8, test_views=1)
    config.model = Section(
        {
            "name": "lookout",  # or FILE.py:Class, for a network that gives a map of logits
            "width": 48,
            "mffl": False,  # True mixes the frames with MFConv3D and FSTFL
            "plain_convolutions": config.model.plain_convolutions,
        }
    )
    config.train.update(
        epochs=12,
        batch_size=32,
        learning_rate=4e-3,
        warmup_epochs=0.5,
        rate_floor=0.01,
        weight_decay=0.05,
        clip_norm=5.0,
    )
    return config


def defaults_for(model_fields: Container[str]) -> ConfigDict:
    """The recipe whose `model` section has these fields."""
    if "patch_size" in model_fields:
        return video_defaults()
    return lookout_defaults() if "mffl" in model_fields else image_defaults()
