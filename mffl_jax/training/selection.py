"""Chooses which of a run's models to keep."""

from ml_collections import ConfigDict

from mffl_jax import devices
from mffl_jax.datasets.dataset import Dataset
from mffl_jax.evaluation.evaluate import classifier_for, predict_split
from mffl_jax.evaluation.metrics import confusion_matrix, summarize
from mffl_jax.evaluation.seen import provenance_after
from mffl_jax.run_folder import RunFolder
from mffl_jax.training.step import TrainState
from mffl_jax.weights.folder import Model, describe_model, model_in, provenance_in, save_model
from mffl_jax.weights.pretrained import pretrained_provenance


class Selection:
    """Keeps the best model on the validation split, or without a validation split the last."""

    def __init__(self, model: Model, config: ConfigDict, dataset: Dataset, run: RunFolder, resumed: bool) -> None:
        self._dataset, self._run, self._metric = dataset, run, config.train.select_by
        self.classifier = classifier_for(model, config)
        self._best: list[float] = []
        self.step = 0  # of the model that is kept
        # The score is stored with the model, so that the two cannot disagree after a crash.
        if resumed and model_in(run.path):
            notes = describe_model(run.path)["notes"]
            # The weights that the run began from may have moved since.
            self._best, self.step, inherited = notes["score"], notes["step"], provenance_in(notes)
        else:
            inherited = pretrained_provenance(config.init.weights)
        self._provenance = provenance_after(dataset, inherited)

    def consider(self, state: TrainState, step: int, last: bool) -> dict[str, float] | None:
        variables, validation, score = devices.local_copy(state.average or state.variables), None, list[float]()
        if "validation" in self._dataset.sizes:
            self.classifier.use(variables)
            predictions = predict_split(self.classifier, self._dataset, "validation", views=1)
            confusion = confusion_matrix(predictions.labels, predictions.predicted, len(predictions.classes))
            metrics = summarize(confusion, predictions.classes) | {"loss": predictions.loss}
            validation = {name: metrics[name] for name in ("accuracy", "loss", self._metric)}
            # Small validation sets tie often, and then the loss decides. A start that works wins its ties, since a
            # lower loss on a few sources has come with more mistakes on others.
            tie = -predictions.loss if step else 0.0
            score = [-predictions.loss] if self._metric == "loss" else [metrics[self._metric], tie]
        if score > self._best or (last and not validation):
            self._best, self.step = score, step
            if devices.is_primary():
                model = Model(self.classifier.spec, variables, self._provenance)
                save_model(self._run.model, model, {"step": step, "score": score})
        return validation
