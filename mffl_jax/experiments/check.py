"""Checks every fast form against its literal modules on this device, in training and in inference."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from mffl_jax import devices
from mffl_jax.inference.choice import Checker, Finding, forms_for
from mffl_jax.labels.names import STANDARD_CLASSES
from mffl_jax.models.fast.forms import FORMS, Form
from mffl_jax.training.start import model_spec


def check_forms(configs: Sequence[ConfigDict]) -> Iterator[dict[str, Any]]:
    """A row for each form and job. Each is checked in the first of the networks that has a place for it."""
    devices.enable_compilation_cache()
    for job in ("train", "infer"):
        rows: dict[str, dict[str, Any]] = {}
        for config in configs:
            checker = Checker(model_spec(config, STANDARD_CLASSES), job, config.train.precision)
            _check_network(checker, rows)
        setting = {"job": job, "device": jax.local_devices()[0].device_kind}
        for form in FORMS:
            runs_here = form.runs_on(jax.local_devices()[0], checker.runtime.dtype)
            unchecked = _row("not in this network" if runs_here else "not for this device", Finding(), False, False)
            precision = np.dtype(checker.runtime.dtype).name
            yield {"form": form.name, **setting, "precision": precision, **rows.get(form.name, unchecked)}


def _check_network(checker: Checker, rows: dict[str, dict[str, Any]]) -> None:
    def check(form: Form, others: frozenset[str]) -> bool:
        if form.name not in checker.sites:
            return False
        if form.name not in rows:
            was_in_use, finding = checker.in_use(form), checker.check(form, others)
            status = "set aside" if finding.problem else "in use" if checker.in_use(form) else "not faster"
            rows[form.name] = _row(status, finding, was_in_use, checker.in_use(form))
        return rows[form.name]["in_use"]

    chosen = forms_for(checker.runtime, check)
    for form in FORMS:
        usable = form.name in checker.sites and form.runs_on(jax.local_devices()[0], checker.runtime.dtype)
        if usable and (missing := set(form.needs) - chosen):
            rows.setdefault(form.name, _row(f"needs {min(missing)}", Finding(), False, False))


def _row(status: str, finding: Finding, was_in_use: bool, in_use: bool) -> dict[str, Any]:
    worst = finding.difference
    return {
        "status": status,
        "in_use": in_use,
        "was_in_use": was_in_use,
        "problem": finding.problem or None,
        "error": worst.error if worst and np.isfinite(worst.error) else None,
        "limit": worst and worst.limit,
        "ms": finding.seconds and 1000 * finding.seconds,
        "speedup": finding.seconds and finding.other_seconds and finding.other_seconds / finding.seconds,
    }
