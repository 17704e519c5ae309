"""Chooses the fast forms for a network on this device: those that the check has found right."""

import dataclasses
import functools
import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np
from filelock import FileLock
from jax.sharding import Mesh

from mffl_jax import devices
from mffl_jax.inference.verdicts import Verdict, read_verdict, short_digest, verdict_path, write_verdict
from mffl_jax.models.fast.comparison import Comparison, Difference, Site, describe, find_sites
from mffl_jax.models.fast.forms import FORMS, Form
from mffl_jax.models.fast.runtime import Runtime
from mffl_jax.weights.spec import ModelSpec

_log = logging.getLogger(__name__)
# Enough to fill an accelerator, so that its timings tell; a CPU has no use for more than a few.
_FRAMES_ON_ACCELERATOR, _FRAMES_ON_CPU = 64, 4
_LEAST_GAIN = 1.01


@dataclass(frozen=True)
class Finding:
    problem: str = ""
    difference: Difference | None = None
    seconds: float | None = None
    other_seconds: float | None = None  # of the literal modules; for a kernel, of the other fast forms

    @property
    def faster(self) -> bool:
        return bool(self.seconds and self.other_seconds and self.other_seconds > _LEAST_GAIN * self.seconds)


def choose_runtime(
    spec: ModelSpec, mesh: Mesh, job: str, precision: str = "auto", as_written: bool = False, remat: bool = False
) -> Runtime:
    """`job` is "train" or "infer". On an accelerator, forms that were never checked are checked now."""
    runtime = Runtime(devices.precision_on(mesh, precision), mesh=mesh, remat=remat)
    if as_written:
        return runtime
    checker = Checker(spec, job, precision)

    def allowed(form: Form, others: frozenset[str]) -> bool:
        answer = checker.allows(form, others)
        # Hosts that share a step must compile the same program.
        return bool(devices.from_all_hosts(np.array(answer)).all()) if mesh.is_multi_process else answer

    return dataclasses.replace(runtime, forms=forms_for(runtime, allowed))


def forms_for(runtime: Runtime, allowed: Callable[[Form, frozenset[str]], bool]) -> frozenset[str]:
    """The forms that can run on the runtime's devices and are `allowed` beside those chosen before them."""
    assert runtime.mesh
    chosen = frozenset[str]()
    for form in FORMS:
        if form.runs_on(runtime.mesh.devices.flat[0], runtime.dtype) and chosen >= set(form.needs):
            chosen |= {form.name} if allowed(form, chosen) else set()
    return chosen


class Checker:
    """Checks the forms of one network and job, on this host's first device."""

    def __init__(self, spec: ModelSpec, job: str, precision: str) -> None:
        self._spec, self._job, self._device = spec, job, jax.local_devices()[0]
        mesh = devices.data_mesh([self._device])
        self.runtime = Runtime(devices.precision_on(mesh, precision), mesh=mesh)
        self._comparisons: dict[str, Comparison] = {}

    @functools.cached_property
    def sites(self) -> dict[str, tuple[Site, ...]]:
        frames = _FRAMES_ON_ACCELERATOR if devices.on_accelerator() else _FRAMES_ON_CPU
        clips = self._spec.clips(max(frames // self._spec.preprocessing.num_frames, 1))
        return find_sites(self._spec.network(self.runtime.dtype), clips, self._job == "train")

    def in_use(self, form: Form) -> bool:
        """By what is stored now."""
        verdict = read_verdict(self._path(form))
        return not verdict.problem and (not form.if_faster or verdict.worthwhile.get(self._calls(form), False))

    def allows(self, form: Form, others: frozenset[str]) -> bool:
        # The tests run every form that a CPU uses; no test has seen this accelerator.
        if devices.on_accelerator():
            if form.name not in self.sites:
                return False
            with self._lock(form):
                verdict = read_verdict(self._path(form))
                if not verdict.problem and self._calls(form) not in verdict.worthwhile:
                    _log.info("Checking the fast form %s on this device; this happens once", form.name)
                    self._check(form, others, timed=form.if_faster)
        if problem := read_verdict(self._path(form)).problem:
            _log.warning("The fast form %s is not used, as %s. `mffl check` tries it again.", form.name, problem)
        return self.in_use(form)

    def check(self, form: Form, others: frozenset[str]) -> Finding:
        """Checks and times the form, whatever is stored, and stores the result."""
        with self._lock(form):
            return self._check(form, others, timed=True)

    def _check(self, form: Form, others: frozenset[str], timed: bool) -> Finding:
        path, calls = self._path(form), self._calls(form)
        before = read_verdict(path)
        if form.if_faster:
            # A faulty kernel can take the process down with it. The next one must not try it again.
            write_verdict(path, Verdict("its check never ended"))
        try:
            with devices.explaining_memory("Free it for the check, or set model.plain_convolutions=True."):
                finding = self._compare(form, others, timed)
        except BaseException:
            write_verdict(path, before)
            raise
        write_verdict(path, Verdict(finding.problem, before.worthwhile | {calls: finding.faster or not form.if_faster}))
        return finding

    def _compare(self, form: Form, others: frozenset[str], timed: bool) -> Finding:
        calls, forms = self._calls(form), others | {form.name}
        if calls not in self._comparisons:
            # Forms with the same calls follow each other, and share the literal modules' programs.
            self._comparisons = {calls: Comparison(self.sites[form.name], self.runtime, self._job == "train")}
        comparison = self._comparisons[calls]
        try:
            difference = comparison.difference(forms)
        except Exception as error:
            if devices.is_out_of_memory(error):
                raise
            return Finding(f"it failed with {type(error).__name__}: {str(error).partition(chr(10))[0][:200]}")
        if not difference.error <= difference.limit:
            return Finding(f"it is {difference.error:.1%} off in {difference.tensor}", difference)
        if not timed:
            return Finding("", difference)
        rival = others if form.if_faster else frozenset[str]()
        return Finding("", difference, comparison.seconds(forms), comparison.seconds(rival))

    def _calls(self, form: Form) -> str:
        return short_digest([describe(site) for site in self.sites[form.name]])

    def _path(self, form: Form) -> Path:
        return verdict_path(self._device, np.dtype(self.runtime.dtype).name, self._job, form.name)

    def _lock(self, form: Form) -> FileLock:
        return FileLock(self._path(form).with_suffix(".lock"))
