"""Reports on a stored model, for `mffl eval` and `mffl_jax.evaluate`."""

from collections.abc import Sequence
from pathlib import Path

from ml_collections import ConfigDict

from mffl_jax.config import load_stored_config
from mffl_jax.datasets.dataset import Dataset, format_one_digest, open_dataset
from mffl_jax.errors import UserError
from mffl_jax.evaluation.evaluate import classifier_for, predict_split
from mffl_jax.evaluation.report import report_folder, write_report
from mffl_jax.evaluation.seen import check_unseen
from mffl_jax.files import refuse_existing
from mffl_jax.labels.names import ALL
from mffl_jax.run_folder import RunFolder
from mffl_jax.weights.folder import find_model, load_model


def own_config(model: Path, overrides: Sequence[str] = ()) -> ConfigDict:
    if not (home := _home(model)).is_run:
        raise UserError(f"{model} is not part of a run, so name the dataset with --config.")
    return load_stored_config(home, overrides)


def report_on(path: Path, config: ConfigDict, split: str, out: Path | None, trust_code: bool) -> tuple[Path, Dataset]:
    """Returns the report's folder, and the dataset."""
    if out:
        refuse_existing(out)
    model, home = load_model(path, trust_code), _home(path)
    dataset = open_dataset(config.data, format_one_digest(model.provenance))
    warnings = check_unseen(path, model.provenance, dataset, split)
    if split == ALL and not dataset.originals and set(dataset.sizes) != {"test"}:
        warnings.append(
            "A build keeps only recompressed frames outside its test split. Its source would score exactly."
        )
    predictions = predict_split(classifier_for(model, config), dataset, split, model.spec.preprocessing.test_views)
    write_report(folder := out or report_folder(home, split, dataset), predictions, dataset, home, warnings)
    return folder, dataset


def _home(model: Path) -> RunFolder:
    parent = RunFolder(find_model(model).absolute().parent)
    return parent if parent.is_run else RunFolder(model)
