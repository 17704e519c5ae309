"""Which class and split each file of a user's own data gets."""

import logging
import shutil
import zipfile

import cv2
import numpy as np
import pytest

from mffl_jax.datasets.dataset import read_record
from mffl_jax.datasets.layouts import from_folders
from mffl_jax.errors import UserError
from tests.support import picture, save_image, save_video
from tests.test_datasets import build, splits_by_name, totals, tree

BOX = " 0.5 0.5 0.2 0.2\n"


@pytest.fixture
def log(caplog, monkeypatch):
    logger = logging.getLogger("mffl_jax")
    monkeypatch.setattr(logger, "propagate", True)
    monkeypatch.setattr(logger, "handlers", [])
    caplog.set_level(logging.INFO, "mffl_jax")
    return caplog


def lay(root, files):
    """Names that end in / are empty folders. A mapping gives the files' text."""
    for name in files:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith("/"):
            (root / name).mkdir()
        else:
            (root / name).write_text(files[name] if isinstance(files, dict) else "")
    return root


def read(root, classes=()):
    return {example.path.stem: (example.label, example.split) for example in from_folders(root, classes)}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ("fire/a.jpg normal/b.jpg false_alarms/fire/c.jpg", "'fire' or 'false_alarms'"),
        ("fire/a.jpg normal/b.jpg sunsets/fire/c.jpg", "'fire' or 'sunsets'"),
        ("real/fire/a.jpg real/normal/b.jpg fake/fire/c.jpg", "'fire' or 'fake'"),
        ("fire/a.jpg normal/b.jpg fire/false-alarms/c.jpg", "'fire' or 'false-alarms'"),
        ("fire/a.jpg no_fire/b.jpg no_fire/smoke/c.jpg", "'no_fire' or 'smoke'"),
        ("fire/north/a.jpg fire/south/b.jpg normal/", "normal looks like a class"),
        ("fire/a.jpg smoke/b.jpg no_fire/notes.txt", "no_fire looks like a class"),
        ("hot/north/a.jpg hot/south/b.jpg calm/.gitkeep", "calm looks like a class"),
        ("images/a.jpg masks/a.png", "'images' is no class"),
    ],
)
def test_a_tree_that_can_be_read_two_ways_is_refused(tmp_path, files, message):
    with pytest.raises(UserError, match=message):
        from_folders(lay(tmp_path, files.split()))


@pytest.mark.parametrize("link", ["normal", "calm", "fire/west", "test"])
def test_a_dangling_link_is_refused(tmp_path, link):
    (lay(tmp_path, ["fire/north/a.jpg", "fire/south/b.jpg"]) / link).symlink_to(tmp_path / "unmounted")
    with pytest.raises(UserError, match="unmounted, which is missing"):
        from_folders(tmp_path)


@pytest.mark.parametrize(
    ("files", "labels"),
    [
        ("fire/north/a.jpg fire/south/b.jpg", "fire fire"),
        ("Fire/fire/a.jpg Fire/no_smoke/b.jpg", "fire normal"),
        ("fire/a.jpg normal/false_alarms/b.jpg more/fire/c.jpg more/normal/d.jpg", "fire normal fire normal"),
        ("hot/a.jpg calm/b.jpg runs/x/run.json runs/x/config.json runs/x/report/test/confusion.png", "hot calm"),
        ("hot/a.jpg calm/b.jpg runs/x/.lock out/metrics.json out/predictions.csv out/confusion.png", "hot calm"),
    ],
)
def test_a_tree_with_one_reading(tmp_path, files, labels):
    assert [label for _, (label, _) in sorted(read(lay(tmp_path, files.split())).items())] == labels.split()


def test_numbered_folders_take_the_names_beside_them(tmp_path):
    lay(tmp_path, {"train/0/a.jpg": "", "train/1/b.jpg": "", "classes.txt": "fire\nnormal\n"})
    assert read(tmp_path) == {"a": ("fire", "train"), "b": ("normal", "train")}


@pytest.mark.parametrize("pattern", ["{split}/{kind}/{name}", "export/{kind}/{split}/{name}"])
def test_yolo_images_take_their_class_from_their_boxes(tmp_path, pattern, log):
    boxes = {"both": ("train", "012"), "smoky": ("train", "12"), "lamp": ("valid", "2"), "empty": ("test", "")}
    files = {"data.yaml": "train: ../train/images\nnc: 3\nnames: ['Flames', 'black smoke', 'fire truck']\n"}
    for name, (split, numbers) in boxes.items():
        files[pattern.format(split=split, kind="images", name=f"{name}.jpg")] = ""
        files[pattern.format(split=split, kind="labels", name=f"{name}.txt")] = "".join(n + BOX for n in numbers)
    files[pattern.format(split="test", kind="images", name="bare.jpg")] = ""
    assert read(lay(tmp_path, files)) == {
        "both": ("fire", "train"),
        "smoky": ("smoke", "train"),
        "lamp": ("normal", "validation"),
        "empty": ("normal", "test"),
        "bare": ("normal", "test"),
    }
    assert "flames -> fire (1), black smoke -> smoke (2), fire truck -> normal (3)" in log.text
    assert read(tmp_path, ("smoke", "other", "fire"))["smoky"][0] == "fire"


YOLO = {"images/a.jpg": "", "images/b.jpg": "", "labels/a.txt": "0" + BOX, "data.yaml": "names: [fire]"}


@pytest.mark.parametrize(
    ("keys", "splits"),
    [
        ("train: images", [None, None]),
        ("train: images\nval: images", [None, None]),
        ("train: one.txt\nval: /content/set/two.txt", ["train", "validation"]),
    ],
)
def test_yolo_splits_may_come_from_data_yaml(tmp_path, keys, splits):
    files = {"data.yaml": f"{keys}\nnames: [fire]", "one.txt": "./images/a.jpg\n", "two.txt": "D:\\set\\images\\b.jpg"}
    assert [split for _, split in read(lay(tmp_path, YOLO | files)).values()] == splits


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"data.yaml": "train: images"}, "No data.yaml or classes.txt"),
        ({"data.yaml": "names: ['0', '1']"}, "None of the boxes' names"),
        ({"data.yaml": "names: [fire, smoke_2]"}, "'smoke_2' may be"),
        ({"labels/a.txt": "1" + BOX}, "a.txt:1"),
        ({"labels/b.jpg.txt": "0" + BOX}, "seems to hold the boxes of b.jpg"),
        ({"test/images/c.jpg": ""}, "has a label file"),
    ],
)
def test_yolo_labels_that_cannot_be_trusted_are_refused(tmp_path, change, message):
    with pytest.raises(UserError, match=message):
        from_folders(lay(tmp_path, YOLO | change))


def test_one_file_in_two_classes_is_refused_in_own_data_and_reported_in_a_papers(tmp_path):
    tree(tmp_path, ["fire_images/a.png", "non_fire_images/b.png"])
    shutil.copy(tmp_path / "fire_images/a.png", tmp_path / "non_fire_images/c.png")
    pair = "fire_images/a.png (fire) and non_fire_images/c.png (normal)"
    with pytest.raises(UserError) as error:
        build("folder", tmp_path)
    assert pair in str(error.value) and pair in build("outdoor_fire", tmp_path).notes[0]


def detailed(seed):
    return cv2.resize(np.random.default_rng(seed).integers(0, 256, (16, 16, 3), np.uint8), (64, 64))


@pytest.mark.parametrize("kind", ["mirrored", "turned", "variant", "trimmed", "source"])
def test_relatives_stay_in_one_split(tmp_path, kind):
    rows = ["path,label,source"]
    for i in range(12):
        first, other = save_image(tmp_path / f"{i}.png", detailed(i)), tmp_path / f"{i}b.png"
        if kind == "trimmed":
            other = save_video(tmp_path / f"{i}b.mp4", [detailed(100 + i), detailed(i)])
        else:
            other = tmp_path / f"{i}_png.rf.{i:032x}.png" if kind == "variant" else other
            pixels = {"mirrored": detailed(i)[:, ::-1], "turned": np.rot90(detailed(i))}
            save_image(other, pixels.get(kind, detailed(100 + i)))
        sources = (f"Cam {i}", f"cam_{i}") if kind == "source" else ("", "")
        rows += [f"{file.name},fire,{source}" for file, source in zip((first, other), sources, strict=True)]
    (tmp_path / "all.csv").write_text("\n".join(rows))
    split = splits_by_name(build("folder", tmp_path / "all.csv"))
    chosen = [split[row.split(",")[0]] for row in rows[1:]]
    assert chosen[::2] == chosen[1::2] and len(set(chosen)) == 3


def test_a_rare_class_does_not_split_the_other_classes_sources_apart(tmp_path, log):
    files = [
        f"{label}/{label}{camera}/{i}.jpg"
        for label, n in (("fire", 3), ("smoke", 1))
        for camera in range(n)
        for i in "ab"
    ]
    assert [one.source for one in from_folders(lay(tmp_path, files))] == [
        *sorted(["fire0", "fire1", "fire2"] * 2),
        None,
        None,
    ]
    assert "smoke files come from fewer than 3 sources" in log.text


def test_an_empty_split_and_a_missing_class_are_explained(tmp_path, mffl):
    tree(tmp_path / "rare", ["smoke/a.png", *(f"normal/{i}.png" for i in range(10))])
    assert "validation and test split has no smoke" in mffl("build", "folder", tmp_path / "rare")[2]
    rows = [f"{save_image(tmp_path / f'{i}.png', picture(i)).name},{i % 2},yard" for i in range(6)]
    (table := tmp_path / "one.csv").write_text("\n".join(["path,label,source", *rows]))
    assert "no validation or test split: the 6 examples form only 1 group" in mffl("build", "folder", table)[2]
    save_video(tmp_path / "a.mp4", [picture(i) for i in range(20)], 5)
    (table := tmp_path / "spans.csv").write_text("a.mp4,fire,0,4")
    assert "no validation or test split" in mffl("cut", table, "--out", tmp_path / "clips")[2]


def zip_of(path, names):
    """The names' bytes go in as they are, with no flag for UTF-8."""
    with zipfile.ZipFile(path, "w") as archive:
        for seed, name in enumerate(names):
            archive.writestr("abc"[seed] * len(name), cv2.imencode(".png", picture(seed))[1].tobytes())
    for seed, name in enumerate(names):
        path.write_bytes(path.read_bytes().replace(b"abc"[seed : seed + 1] * len(name), name))
    return path


def test_zip_names_as_other_systems_write_them(tmp_path):
    names = ["set\\火灾\\a.png".encode(), "set/fumée/b.png".encode(), b"set\\normal\\c.png"]
    assert set(totals(build("folder", zip_of(tmp_path / "a.zip", names)))) == {"火灾", "fumée", "normal"}
    names = ["数据/fire/火灾.png".encode("gbk"), "数据/normal/b.png".encode("gbk")]
    assert build("folder", zip_of(tmp_path / "b.zip", names)).classes == ("normal", "fire")
    with pytest.raises(UserError, match=r"class folder .* is not UTF-8"):
        build("folder", zip_of(tmp_path / "c.zip", ["火灾/aa.png".encode("gbk"), b"normal/b.png"]))


def test_a_fold_that_changes_nothing_is_refused_before_any_training(tmp_path, mffl):
    data = tree(tmp_path / "data", ["fire/a.png", "normal/b.png"])
    (data / "train.csv").write_text("fire/a.png 1\nnormal/b.png 0\n")
    for name, source, lists in (
        ("folder", data, ()),
        ("lfvr", data, ("train.csv",)),
        ("", build("folder", data).folder, ()),
    ):
        with pytest.raises(UserError, match="has no folds"):
            build(name, source, lists=lists, fold=2)
    own = ["--config.data.name=folder", f"--config.data.source={data}"]
    code, _, err = mffl("sweep", "mfflnet_table8", *own, "--workdir", tmp_path / "runs")
    assert code == 2 and "has no folds" in err and not (tmp_path / "runs").exists()


@pytest.mark.parametrize("damage", ["gone", "short", "changed", "metadata"])
def test_a_damaged_build_gets_one_message(tmp_path, damage):
    folder = build("folder", tree(tmp_path, ["test/fire/a.png", "test/normal/b.png"])).folder
    data = (shard := next(folder.glob("*array_record*"))).read_bytes()
    if damage == "gone":
        shard.unlink()
    elif damage == "metadata":
        (folder / "metadata.json").write_text('{"digest": "0"}')
    else:
        shard.write_bytes(data[:900] if damage == "short" else data[:900] + bytes(50) + data[950:])
    with pytest.raises(UserError, match="Delete it to build anew"):
        read_record(build("folder", tmp_path).records("test")[0]).load(0)


def test_a_finished_build_is_opened_without_writing(tmp_path):
    folder = build("folder", tree(tmp_path, ["fire/a.png", "normal/b.png"])).folder
    # Permissions do not stop root, but a folder in the lock's place does.
    (lock := folder.with_name("build.lock")).unlink(missing_ok=True)
    lock.mkdir()
    assert build("folder", tmp_path).folder == folder
