import json

import flax.linen as nn
import jax
import numpy as np
import pytest

from mffl_jax.errors import UserError
from mffl_jax.experiments import costs
from mffl_jax.experiments.benchmark import multiply_adds
from tests.support import SMALL_VIT, random_clips, random_model, spec_of


def test_multiply_adds_match_a_count_by_hand():
    # The paper's count for a view is 321.404e9. Of it, the last block's work on patches is left out here, and the
    # depthwise convolutions are no products.
    last_block = (267.714 + 11.445) / 12
    assert multiply_adds(spec_of(frames=16, size=224)) / 1e9 == pytest.approx(321.404 - last_block, abs=0.3)
    assert multiply_adds(spec_of("bcfsnet", frames=1, size=224)) / 1e9 == pytest.approx(1.41, rel=0.1)


def test_benchmark_prints_a_json_line_whose_figures_agree(mffl):
    code, out, _ = mffl("benchmark", "--config", "demo", "--job", "infer", "--batch", 2, "--json")
    result = json.loads(out)
    assert code == 0
    assert result["examples_per_s"] == pytest.approx(2000 / result["step_ms"])
    assert result["peak_memory_gib"] * 2**30 > 4 * result["parameters"] * 0.9


def test_the_cost_tables_measure_every_network_that_they_can_under_the_overrides_that_it_has(mffl, monkeypatch, caplog):
    measured = {}

    def measure_step(config, job):
        if config.model.name == "xception":
            raise UserError("Too few pixels.")
        measured[config.model.name] = config.data.num_frames, config.model.get("width"), config.model.get("channels")
        return {"parameters": 2e6, "multiply_adds": 3e9, "examples_per_s": 100}

    monkeypatch.setattr(costs, "measure_step", measure_step)
    settings = ("--config.data.num_frames=4", "--config.model.width=48", "--config.model.channels=16")
    code, out, err = mffl("benchmark", "--job", "costs", "--json", *settings)
    rows = {name: cells for line in out.splitlines() for name, *cells in json.loads(line)["rows"]}
    assert code == 0 and "Xception was not measured. Too few pixels." in err + caplog.text
    assert rows["VideoSwin"] == ["2.00", 87.64, "6", 282, "60", 385, "20.0", 58]
    unmeasured = {name for name, cells in rows.items() if cells[0] == "-"}
    assert unmeasured == {"Xception", "MVMNet", "DarkC-DCN", "Transformer", "TransFire"} and len(measured) == 13
    assert [measured[name] for name in ("i3d", "mfflnet", "resnet50")] == [(4, 48, 16), (4, 48, None), (1, None, None)]
    assert "Did you mean model.width" in mffl("benchmark", "--job", "costs", "--config.model.widht=48")[2]


@pytest.mark.parametrize("train", [False, True])
@pytest.mark.parametrize("name", ["mfflnet", "bcfsnet"])
def test_the_pytorch_baseline_loads_our_export_and_gives_our_outputs(name, train):
    torch = pytest.importorskip("torch")
    from benchmarks import torch_baseline

    frames = 4 if name == "mfflnet" else 1
    model, clips = (
        random_model(spec_of(name, frames=frames, size=32, **SMALL_VIT)),
        random_clips(3, frames, 32),
    )
    network = torch_baseline.load(model).cpu().train(train)
    network.cls_head.dropout.eval()

    def no_dropout(call, args, kwargs, context):
        return args[0] if isinstance(context.module, nn.Dropout) else call(*args, **kwargs)

    with jax.default_matmul_precision("highest"), nn.intercept_methods(no_dropout):
        ours, _ = jax.jit(lambda: model.spec.network().apply(model.variables, clips, train, mutable=["batch_stats"]))()
    np.testing.assert_allclose(ours, network(torch.tensor(clips)).detach(), atol=2e-3 if name == "bcfsnet" else 1e-4)
