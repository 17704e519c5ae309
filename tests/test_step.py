import re
from dataclasses import replace

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

from mffl_jax import devices
from mffl_jax.config import load_config
from mffl_jax.errors import UserError
from mffl_jax.inference.classifier import Classifier
from mffl_jax.models.fast.comparison import relative_error
from mffl_jax.training.optimizer import decays, rate_schedule
from mffl_jax.training.start import model_spec, starting_model
from mffl_jax.training.step import initial_state, make_train_step, training_runtime
from mffl_jax.weights.folder import Model, load_model, save_model
from tests.support import CLASSES, OWN, SMALL_VIT, random_clips, random_model, spec_of

VIDEO = ["data.size=16", "data.num_frames=4", *(f"model.{name}={value}" for name, value in SMALL_VIT.items())]
IMAGE = ["data.size=32", "train.batch_size=4"]


def configured(base, *settings):
    return load_config(base, [f"--config.{setting}" for setting in (*(VIDEO if base == "fsvr" else IMAGE), *settings)])


class Trial:
    def __init__(self, config, device_count, more_forms=frozenset()):
        self.model, self.mesh = (
            random_model(model_spec(config, CLASSES)),
            devices.data_mesh(jax.devices()[:device_count]),
        )
        self.start = initial_state(self.model.variables, config.train)
        clips = random_clips(4, config.data.num_frames, config.data.size)
        self.batch = devices.shard({"clips": clips, "labels": np.array([0, 1, 2, 1], np.int32)}, self.mesh)
        runtime = training_runtime(self.model.spec, config, self.mesh)
        step = make_train_step(self.model.spec, config, 10, replace(runtime, forms=runtime.forms | more_forms))
        self.compiled = step.lower(devices.replicate(self.start, self.mesh), self.batch).compile()

    def step(self, state=None):
        state = jax.tree.map(np.array, state or self.start)
        return jax.device_get(self.compiled(devices.replicate(state, self.mesh), self.batch))


def gradients(state):
    """After one step, Adam's first moment is a tenth of the gradient."""
    return state.optimizer[0].mu


def test_the_schedule_is_mmaction2s():
    rate = rate_schedule(load_config("fsvr").train, 1500)
    steps, shares = np.array([0, 3749, 7499, 7500, 26250, 44999]), [0.1, 0.54994, 1, 1, 0.55, 0.1]
    np.testing.assert_allclose(rate(steps) / 2e-5, shares, atol=1e-5)
    assert rate_schedule(load_config("bowfire").train, 3)(np.array([0, 700])).tolist() == pytest.approx([1e-4] * 2)


def test_decay_spares_norms_and_tensors_named_bias():
    mask = {
        "/".join(path): value for path, value in flatten_dict(decays(spec_of(**SMALL_VIT).shapes()["params"])).items()
    }
    assert all(
        mask[name] for name in ("embedding/class_token", "embedding/positions", "attention_0/qkv/bias", "head/kernel")
    )
    assert not any(
        mask[name]
        for name in ("norm/scale", "head/bias", "mffl_1/mfconv3d/branch_3/norm/scale", "attention_0/out/bias")
    )


@pytest.mark.parametrize(
    ("base", "settings"),
    [
        ("fsvr", []),
        ("fsvr", ["train.accumulation=2"]),
        ("bowfire", []),
        ("bowfire", [f"model.name={OWN}:Net"]),
        ("fsvr", [f"model.block={OWN}:Block"]),
    ],
    ids=["mfflnet", "accumulation", "bcfsnet", "own network", "own block"],
)
def test_one_device_and_two_agree_with_no_all_gather(base, settings):
    one, two = (Trial(configured(base, *settings), count, more_forms={"layouts"}) for count in (1, 2))
    (a, a_metrics), (b, b_metrics) = one.step(), two.step()
    assert jax.tree.leaves(b_metrics) == pytest.approx(np.array(jax.tree.leaves(a_metrics)), rel=1e-3)
    assert relative_error(b.batch_stats, a.batch_stats) < 1e-5
    assert relative_error(gradients(b), gradients(a)) < (1e-4 if base == "fsvr" else 1e-2)
    assert "all-reduce" in two.compiled.as_text()
    assert not re.search("all-gather|all-to-all|collective-permute", two.compiled.as_text())


def test_accumulation_gives_the_whole_batchs_gradient_where_there_is_no_batch_norm():
    whole, parts = (
        Trial(configured("fsvr", "model.mffl_blocks=()", "model.dropout=0", f"train.accumulation={n}"), 1).step()[0]
        for n in (1, 4)
    )
    assert relative_error(gradients(parts), gradients(whole)) < 1e-5


@pytest.mark.parametrize("settings", [["model.name=uniformerv2"], [f"model.block={OWN}:Block"]], ids=["ours", "own"])
def test_recomputing_blocks_changes_no_result(settings):
    kept, recomputed = (Trial(configured("fsvr", *settings, f"train.remat={on}"), 1) for on in (False, True))
    assert "remat" in recomputed.compiled.as_text() or "checkpoint" in recomputed.compiled.as_text()
    (a, _), (b, _) = kept.step(), recomputed.step()
    assert relative_error((gradients(b), b.batch_stats), (gradients(a), a.batch_stats)) < 1e-5


def test_twenty_steps_give_pytorchs_losses_under_the_papers_optimiser():
    pytest.importorskip("torch")
    from benchmarks.same_losses import both_trainers

    # A decay and a clipping that are strong enough to show.
    settings = ["train.learning_rate=1e-3", "train.clip_norm=0.5", "train.weight_decay=2", "train.epochs=4"]
    config = configured("fsvr", *settings, "model.dropout=0", "train.warmup_epochs=1")
    labels = np.array([0, 1, 2, 1], np.int32)
    batches = [{"clips": random_clips(4, seed=step % 3), "labels": labels} for step in range(20)]
    ours, theirs = np.stack(list(both_trainers(random_model(model_spec(config, CLASSES)), config, batches, 5)), axis=-1)
    np.testing.assert_allclose(ours, theirs, rtol=1e-3)
    assert ours[0, -1] < 0.9 * ours[0, 0]


def test_float16_trains_on_two_devices_and_an_overflow_changes_nothing():
    trial = Trial(configured("fsvr", "train.precision=float16", "train.learning_rate=0.01", "model.dropout=0"), 2)
    state, losses = trial.start, []
    for _ in range(15):
        state, metrics = trial.step(state)
        losses.append(metrics["loss"])
    assert losses[-1] < 0.7 * losses[0]
    after, metrics = trial.step(state.replace(loss_scale=np.float32(2**40)))
    assert not np.isfinite(metrics["gradient_norm"]) and after.loss_scale == 2**39
    jax.tree.map(np.testing.assert_array_equal, after.replace(step=state.step, loss_scale=state.loss_scale), state)


@pytest.mark.parametrize(
    ("base", "settings"),
    [
        ("fsvr", ["model.mfconv3d=False", "train.precision=bfloat16"]),
        ("fsvr", ["model.name=uniformerv2", "model.local_mhra=0"]),
        ("fsvr", ["model.kernel_sizes=1,9", "model.plain_convolutions=True", "train.precision=bfloat16"]),
        ("bowfire", ["model.dfm=False", "model.keep=different", "train.remat=True"]),
        ("bowfire", ["model.wsm=False"]),
        *(
            ("bowfire", [f"model.name={name}", f"model.dfm={dfm}", f"model.wsm={wsm}"])
            for name in ("resnet18", "vgg16")
            for dfm, wsm in ((False, False), (True, False), (False, True))
        ),
    ],
    ids=str,
)
def test_every_variant_trains_a_step_and_restores(tmp_path, base, settings):
    trial = Trial(configured(base, *settings), 1)
    state, metrics = trial.step()
    assert np.isfinite(metrics["loss"])
    assert all(relative_error(module, trial.start.params[name]) > 0 for name, module in state.params.items())
    save_model(tmp_path / "m", Model(trial.model.spec, state.variables))
    restored = load_model(tmp_path / "m")
    assert restored.spec == trial.model.spec
    jax.tree.map(np.testing.assert_array_equal, restored.variables, state.variables)


def test_each_block_down_the_trunk_moves_half_as_far():
    """Adam's first step moves every weight by the rate, which here starts at a tenth of 0.01."""
    settings = ["train.layer_decay=0.5", "train.learning_rate=0.01", "train.weight_decay=0"]
    trial = Trial(configured("fsvr", *settings), 1)
    moved = jax.tree.map(lambda a, b: abs(a - b).max() / 1e-3, trial.step()[0].params, trial.start.params)
    expected = {"head": 1, "mffl_1": 1, "norm": 0.5, "mlp_1": 0.5, "attention_0": 0.25, "embedding": 0.125}
    assert {name: max(jax.tree.leaves(moved[name])) for name in expected} == pytest.approx(expected, rel=0.01)


def test_smoothed_labels_and_the_average_of_the_weights():
    settings = ["train.label_smoothing=0.3", "train.ema=0.15", "model.dropout=0", "model.mffl_blocks=()"]
    trial = Trial(configured("fsvr", *settings, "train.learning_rate=0.1"), 1)
    first, metrics = trial.step()
    logs = np.log(Classifier(trial.model)(random_clips(4)))
    assert metrics["loss"] == pytest.approx(-0.7 * logs[range(4), [0, 1, 2, 1]].mean() - 0.3 * logs.mean(), rel=1e-4)
    second = trial.step(first)[0]
    a, b, c = (state.params["head"]["kernel"] for state in (trial.start, first, second))
    # The decay is 1/10 at the first step, and then reaches its value.
    expected = 0.15 * (0.1 * a + 0.9 * b) + 0.85 * c
    np.testing.assert_allclose(second.average["params"]["head"]["kernel"], expected, atol=1e-6)


def test_a_frozen_trunk_stays_as_it_is():
    trial = Trial(configured("fsvr", "train.freeze_trunk=True"), 1)
    state, _ = trial.step()
    assert {name for name, module in state.params.items() if relative_error(module, trial.start.params[name])} == {
        "mffl_1",
        "head",
    }


def test_a_run_takes_the_trunk_of_other_weights_and_refuses_a_misfit(tmp_path):
    save_model(tmp_path / "m", source := random_model(spec_of("uniformerv2", classes=(), local_mhra=0, **SMALL_VIT)))
    params = starting_model(configured("fsvr", f"init.weights={tmp_path / 'm'}"), CLASSES).variables["params"]
    assert set(params) == {"embedding", "attention_0", "attention_1", "mlp_0", "mlp_1", "norm", "mffl_1", "head"}
    assert all(
        relative_error(params[name], source.variables["params"][name]) == 0 for name in set(params) - {"mffl_1", "head"}
    )
    for setting, message in (
        ("model.depth=3", "attention_2/.* is missing"),
        ("model.width=48", "embedding/.* is .*, not"),
    ):
        with pytest.raises(UserError, match=message):
            starting_model(configured("fsvr", f"init.weights={tmp_path / 'm'}", setting), CLASSES)


def test_fine_tuning_begins_with_the_outputs_of_the_prompt_model(tmp_path):
    options = SMALL_VIT | {"mffl_blocks": (), "prompts_per_class": (3, 2, 2), "input_scaling": "clip"}
    save_model(tmp_path / "m", source := random_model(spec_of(**options)))
    start = starting_model(configured("fsvr", f"init.weights={tmp_path / 'm'}", "model.zero_shortcut=True"), CLASSES)
    assert "mffl_1" in start.variables["params"]
    np.testing.assert_allclose(Classifier(start)(random_clips(4)), Classifier(source)(random_clips(4)), atol=1e-5)
