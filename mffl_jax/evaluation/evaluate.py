"""Runs a model over a split. Every example counts once, at any batch size and on any number of hosts."""

from dataclasses import dataclass

import jax
import numpy as np
from ml_collections import ConfigDict
from tqdm import tqdm

from mffl_jax import devices
from mffl_jax.datasets.dataset import Dataset
from mffl_jax.datasets.pipeline import evaluation_clips
from mffl_jax.errors import UserError
from mffl_jax.inference.classifier import Classifier
from mffl_jax.labels.names import class_name
from mffl_jax.parallel import core_count
from mffl_jax.weights.folder import Model


@dataclass(frozen=True)
class Predictions:
    split: str
    classes: tuple[str, ...]
    names: list[str]
    labels: np.ndarray  # [N]
    probabilities: np.ndarray  # [N, K]
    sources: list[str]  # examples of one video or camera share one

    def __add__(self, other: Predictions) -> Predictions:
        labels, probabilities = np.r_[self.labels, other.labels], np.r_[self.probabilities, other.probabilities]
        names, sources = self.names + other.names, self.sources + other.sources
        return Predictions(self.split, self.classes, names, labels, probabilities, sources)

    @property
    def right(self) -> np.ndarray:
        return self.predicted == self.labels

    @property
    def predicted(self) -> np.ndarray:
        return self.probabilities.argmax(axis=1)

    @property
    def accuracy(self) -> float:
        return float(self.right.mean())

    @property
    def loss(self) -> float:
        return float(-np.log(self.probabilities[np.arange(len(self.labels)), self.labels].clip(1e-30)).mean())


def classifier_for(model: Model, config: ConfigDict) -> Classifier:
    return Classifier(model, config.eval.batch_size, config.train.precision, config.model.plain_convolutions)


def predict_split(classifier: Classifier, dataset: Dataset, split: str, views: int) -> Predictions:
    """The mean of each example's views' probabilities."""
    classes = classifier.spec.classes
    # A stored model or dataset may spell normal its own way.
    position = {class_name(name): i for i, name in enumerate(classes)} | {name: i for i, name in enumerate(classes)}
    outputs = {name: position.get(name, position.get(class_name(name))) for name in dataset.classes}
    if unknown := [name for name, output in outputs.items() if output is None]:
        raise UserError(f"The dataset has the class {unknown[0]!r}, but the model knows only {', '.join(classes)}.")
    names, labels = dataset.index(split)
    mine = range(jax.process_index(), len(names), jax.process_count())
    ahead = 2 * classifier.batch_size // views + core_count()
    clips = evaluation_clips(dataset, split, classifier.spec.preprocessing, views, mine, ahead)
    probabilities = np.zeros((len(names), len(classes)), np.float32)
    results = classifier.each(zip(mine, clips, strict=True))
    for index, by_view in tqdm(results, split, len(mine), leave=False, unit="clip", disable=None):
        probabilities[index] = by_view.mean(axis=0)
    model_labels = np.array([outputs[label] for label in labels])
    probabilities = devices.from_all_hosts(probabilities).sum(axis=0)
    return Predictions(split, classes, names, model_labels, probabilities, dataset.sources(split))
