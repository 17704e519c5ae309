"""Fixed cameras' stills as a dataset, folds by source, and the crops that a lookout trains on."""

import csv
import json
import pickle

import cv2
import numpy as np
import pytest

from mffl_jax.config import load_config
from mffl_jax.datasets.builder import BuildOptions
from mffl_jax.datasets.crops import Crops
from mffl_jax.datasets.dataset import build_dataset
from mffl_jax.datasets.plumes import draw_plume
from mffl_jax.datasets.sequences import Sequences
from mffl_jax.errors import UserError
from tests.hilltops import HEIGHT, START, WIDTH, save_sequence, view
from tests.support import picture, save_image

FOLDERS = ["20160604_FIRE_rm-n-mobo-c", "20170708_Whittier_rm-w-mobo", "20160604_FIRE_smer-tcs3-mobo-c"]


def build(source, name="figlib", **options):
    return build_dataset(name, str(source), BuildOptions(**options))


def write_table(root, *rows, header=("path", "boxes_xyxy")):
    with (root / "frames.csv").open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])


def test_figlib_as_it_is_distributed_is_split_by_site(tmp_path):
    for seed, name in enumerate(FOLDERS):
        save_sequence(tmp_path / "HPWREN-FIgLib" / name, seed, range(-2, 2))
    (tmp_path / "HPWREN-FIgLib" / FOLDERS[0] / f"{START + 120}_+00120.jpg").touch()
    dataset = build(tmp_path)
    assert dataset.counts == {"train": {"normal": 4, "smoke": 4}, "test": {"normal": 2, "smoke": 2}}
    moments, boxes = dataset.moments("test")
    assert [(m.sequence, m.time - START, m.ignition) for m in moments] == [
        (FOLDERS[2], time, START) for time in (-120, -60, 0, 60)
    ]
    assert not any(boxes)
    first = min((tmp_path / "HPWREN-FIgLib" / FOLDERS[0]).iterdir())
    assert dataset.records("train")[0]["frames"][0] == first.read_bytes()


def test_own_stills_are_smoke_from_their_first_box_and_a_changed_box_is_built_again(tmp_path):
    for minute in range(4):
        save_image(tmp_path / f"ridge/cam_2024-05-01_11-0{minute}-00.png", view(0, minute))
    write_table(tmp_path, ["ridge/cam_2024-05-01_11-02-00.png", "[[48, 36, 96, 72]]"])
    dataset = build(tmp_path)
    assert dataset.index("train")[1] == ["normal", "normal", "smoke", "smoke"]
    assert dataset.moments("train")[1] == [[], [], [[0.25, 0.25, 0.5, 0.5]], []]
    assert dataset.records("train")[2]["boxes"].tolist() == [[0.25, 0.25, 0.5, 0.5]]
    write_table(tmp_path, ["ridge/cam_2024-05-01_11-02-00.png", "[[48, 36, 96, 80]]"])
    assert build(tmp_path).digest != dataset.digest

    stored = dataset.folder / "metadata.json"
    stored.write_text(json.dumps(json.loads(stored.read_text()) | {"moments_format": 2}))
    with pytest.raises(UserError, match="newer mffl-jax"):
        build(dataset.folder)


@pytest.mark.parametrize(
    ("name", "column", "cell", "message"),
    [
        ("a/1465064880.png", "boxes_xyxy", "[10, 10, 20, 20]", "frames.csv:2: boxes_xyxy"),
        ("a/1465064880.png", "boxes_xyxy", "[[30, 10, 20, 20]]", "frames.csv:2: boxes_xyxy"),
        ("a/1465064880.png", "boxes_xyxy", "[[0.1, 0.1, 0.2, 0.2]]", "this picture's pixels"),
        ("a/1465064880.png", "boxes_xyxy", "[[900, 700, 990, 800]]", "is 64x48"),
        ("a/1465064880.png", "seconds_from_ignition", "soon", "not a number"),
        ("a/1465064880.png", "boxes", "[]", "expected the columns"),
        ("a/frame_1.png", "site", "a", "has no time"),
        ("smoke/1465064880.png", "site", "a", "would count as quiet"),
    ],
)
def test_what_cannot_be_understood_is_refused(tmp_path, name, column, cell, message):
    save_image(tmp_path / name, picture(0))
    write_table(tmp_path, [name, cell], header=("path", column))
    with pytest.raises(UserError, match=message):
        build(tmp_path)


def test_folds_of_any_dataset_test_each_source_once(tmp_path):
    names = [f"{label}/{source}_{i}.png" for source in range(6) for i, label in enumerate(("normal", "fire"))]
    for seed, name in enumerate(names):
        save_image(tmp_path / name, picture(seed))
    rows = [f"{name},{name.split('/')[0]},{name[-7]},train\n" for name in names]
    (table := tmp_path / "all.csv").write_text("".join(["path,label,source,split\n", *rows]))
    tests = [build(table, "folder", folds=3, fold=fold).index("test")[0] for fold in (1, 2, 3)]
    assert sorted(name for test in tests for name in test) == sorted(names)
    assert [(len(test), len({name[-7] for name in test})) for test in tests] == [(4, 2)] * 3
    whole = build(table, "folder", fold=0)
    assert "test" not in whole.sizes
    for source, options, message in (
        (table, {"folds": 7}, "only 6 group"),
        (table, {"folds": 3, "fold": 4}, "no fold 4 of 3"),
        (whole.folder, {"folds": 3}, "its split is fixed"),
    ):
        with pytest.raises(UserError, match=message):
            build(source, "folder", **options)


def test_a_crops_box_stays_on_what_was_boxed_and_depends_on_its_position_alone(tmp_path):
    paths = save_sequence(tmp_path / "a", 0, range(-4, 1))
    marked = view(0)
    marked[60:80, 100:130] = 255, 0, 0
    cv2.imwrite(str(paths[0]), marked[..., ::-1])
    write_table(tmp_path, [paths[0], "[[100, 60, 130, 80]]"])
    crops = Crops(Sequences(build(tmp_path), "train", 4), 64, "flip", seed=0)
    copy = pickle.loads(pickle.dumps(crops))  # as a worker process gets it
    examples = [crops(position) for position in range(20)]
    assert {example["labels"] for example in examples} == {0, 1}
    for example in examples:
        red = (example["clips"][-1, ..., 0] > 160) & (example["clips"][-1, ..., 2] < 60)
        left, top, across, down = cv2.boundingRect(red.astype(np.uint8))
        np.testing.assert_allclose(64 * example["boxes"][0], [left, top, left + across, top + down], atol=2)
    np.testing.assert_array_equal(copy(19)["clips"], examples[19]["clips"])


def test_a_drawn_plume_is_in_its_box_and_not_in_frames_from_before_the_fire():
    boxes = 0
    for seed in range(10):
        clip = np.full((3, HEIGHT, HEIGHT, 3), 90, np.float32)
        box = draw_plume(clip, np.array([1600, 60, 0]), np.array([WIDTH / 3, 90]), np.random.default_rng(seed))
        assert (clip[0] == 90).all() and (box is not None or (clip == 90).all())
        if box is not None:
            row, column = np.unravel_index(abs(clip[-1] - 90).sum(axis=-1).argmax(), (HEIGHT, HEIGHT))
            boxes += bool(box[0] <= column < box[2] and box[1] <= row < box[3])
    assert boxes >= 7


@pytest.mark.parametrize(
    ("config", "override", "message"),
    [
        ("bowfire", "model.name=lookout", "--config lookout"),
        ("lookout", "model.name=resnet18", "gives a map"),
        ("bowfire", "data.augment=drawn", "does not go with"),
        ("lookout", "data.num_frames=16", "at most 5"),
    ],
)
def test_settings_that_do_not_go_together_are_refused(config, override, message):
    with pytest.raises(UserError, match=message):
        load_config(config, [f"--config.{override}"])
