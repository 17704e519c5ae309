import os
import random
import shutil
import tarfile
import zipfile
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import tensorflow_datasets as tfds
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components

from mffl_jax.config import load_config
from mffl_jax.datasets import archives, decoding, pipeline
from mffl_jax.datasets.builder import BuildOptions
from mffl_jax.datasets.copies import copy_groups
from mffl_jax.datasets.dataset import build_dataset, read_record
from mffl_jax.datasets.pipeline import Share, training_batches
from mffl_jax.datasets.splits import PAPER_RATIO, split_groups
from mffl_jax.errors import UserError
from tests.support import picture, save_image, save_video


def tree(root, names):
    """A different picture or clip under each name."""
    for seed, name in enumerate(names):
        if name.lower().endswith(".mp4"):
            save_video(root / name, [picture(seed)] * 3)
        else:
            save_image(root / name, picture(seed))
    return root


def build(name, source, **options):
    return build_dataset(name, str(source), BuildOptions(**options))


def totals(dataset):
    return sum(map(Counter, dataset.counts.values()), Counter())


def splits_by_name(dataset):
    return {name: split for split in dataset.sizes for name in dataset.index(split)[0]}


def test_fsvr_keeps_its_splits_reduces_training_frames_and_keeps_test_bytes(tmp_path, mffl):
    names = [f"FSVR/{c}/{s}/1.mp4" for c in ("no_fire_smoke", "fire", "smoke") for s in ("train", "val", "test")]
    save_video(tree(tmp_path, names) / "FSVR/fire/train/2.mp4", [picture(50, 360, 640)] * 5)
    (original := tmp_path / "FSVR/smoke/test/1.mp4").write_bytes(original.read_bytes() + b"\0\0\0\x10free" + bytes(8))
    dataset = build("fsvr", tmp_path)
    assert (dataset.classes, dataset.sizes) == (("normal", "fire", "smoke"), {"train": 4, "validation": 3, "test": 3})

    plain = tfds.builder_from_directory(str(dataset.folder)).as_data_source()
    assert (plain["test"][2]["label"], plain["test"][2]["original"]) == (2, original.read_bytes())
    record = read_record(plain["train"][1])
    assert (record.name, record.label, record.num_frames, record.load(4).shape) == (
        "fire/train/2.mp4",
        1,
        5,
        (256, 455, 3),
    )

    code, out, _ = mffl("build", "fsvr", tmp_path)
    assert code == 0
    assert out.splitlines()[2].split() == ["fire", "2", "1", "1", "4", "1980", "/", "1980", "/", "5940", "differs"]


def test_lfvr_reads_each_fold_and_shows_an_unexpected_layout(tmp_path):
    root = tree(tmp_path / "LFVR", [f"videos/{i}.mp4" for i in range(6)])
    for fold in (1, 2):
        (root / f"group{fold}").mkdir()
        for split in ("train", "test"):
            rows = [f"videos/{i}.mp4 {i % 2}\n" for i in range(6) if (i // 2 == fold) == (split == "test")]
            (root / f"group{fold}/{split}.csv").write_text("".join(rows))
    dataset = build("lfvr", root, fold=2)
    assert dataset.index("test") == (["4.mp4", "5.mp4"], ["normal", "fire"])
    assert dataset.sizes == {"train": 4, "test": 2}
    named = build("lfvr", root, lists=("group1/train.csv", "group1/test.csv"), classes=("fire", "normal"))
    assert named.index("test") == (["2.mp4", "3.mp4"], ["fire", "normal"])
    with pytest.raises(UserError, match=r"Expected group3/train.csv .* found group1/, group2/, videos/"):
        build("lfvr", root, fold=3)


def test_bowfire_from_its_archive_skips_masks_and_patches(tmp_path):
    images = [f"dataset/img/fire{i:03}.png" for i in range(10)] + [f"dataset/img/not_fire{i:03}.png" for i in range(20)]
    tree(tmp_path / "x/BoWFireDataset", [*images, "dataset/gt/fire000_gt.png", "train/fire01.jpg", "train/smoke01.jpg"])
    dataset = build("bowfire", shutil.make_archive(tmp_path / "BoWFireDataset", "zip", tmp_path / "x"))
    assert dataset.counts == {
        "train": {"fire": 7, "normal": 14},
        "validation": {"fire": 1, "normal": 2},
        "test": {"fire": 2, "normal": 4},
    }
    assert all(
        (label == "normal") == name.startswith("not") for name, label in zip(*dataset.index("train"), strict=True)
    )


def test_outdoor_fire_keeps_exact_and_near_copies_together(tmp_path):
    tree(tmp_path / "fire_dataset", [f"{c}_images/{c}.{i}.png" for c in ("fire", "non_fire") for i in range(20)])
    folder = tmp_path / "fire_dataset/fire_images"
    for i in range(10):
        shutil.copy(folder / f"fire.{i}.png", folder / f"fire.10{i}.png")
        smaller = cv2.resize(cv2.imread(str(folder / f"fire.{i + 10}.png")), (52, 39))
        (folder / f"fire.20{i}.png").write_bytes(
            cv2.imencode(".jpg", smaller, [cv2.IMWRITE_JPEG_QUALITY, 70])[1].tobytes()
        )
    dataset = build("outdoor_fire", tmp_path)
    assert totals(dataset) == {"fire": 40, "normal": 20}
    split = splits_by_name(dataset)
    for i in range(10):
        assert split[f"fire_images/fire.{i}.png"] == split[f"fire_images/fire.10{i}.png"]
        assert split[f"fire_images/fire.{i + 10}.png"] == split[f"fire_images/fire.20{i}.png"]


def test_fire_smoke_counts_a_doubled_tree_once_and_keeps_its_test_set(tmp_path):
    names = [
        f"{s}/{c}/img_{i} (2).jpg"
        for s, n in (("train", 8), ("test", 2))
        for c in ("default", "fire", "smoke")
        for i in range(n)
    ]
    shutil.copytree(tree(tmp_path / "data/img_data", names), tmp_path / "data/data/img_data")
    dataset = build("fire_smoke", tmp_path)
    assert (dataset.classes, dataset.sizes) == (("normal", "fire", "smoke"), {"train": 21, "validation": 3, "test": 6})


def test_all_real_outdoor_fire_files_load_and_no_exact_copy_crosses(shared):
    dataset = build("outdoor_fire", shared / "data/outdoor_fire")
    assert totals(dataset) == {"fire": 597, "normal": 191}
    root, seen = next((shared / "data/outdoor_fire").rglob("fire_images")).parent, {}
    for name, split in splits_by_name(dataset).items():
        assert seen.setdefault((root / name).read_bytes(), split) == split
    assert len(seen) < 788


@pytest.mark.parametrize(
    "pattern",
    [
        "{s}/{c}/{f}",
        "{c}/{s}/{f}",
        "wrapper/more/{s}/{c}/{f}",
        "{s}/videos/{c}/{f}",
        "{c}/clips/{s}/{f}",
        "site {f}/{s}/{c}/{f}",
    ],
)
def test_own_folders_with_clutter_odd_names_and_a_class_missing_from_a_split(tmp_path, pattern):
    files = [
        ("Train", "FIRE", "a b.MP4"),
        ("Train", "Smoke", "é.JPG"),
        ("Train", "Non-Fire", "火.png"),
        ("test", "smoke", "d.mp4"),
    ]
    tree(tmp_path, [pattern.format(s=s, c=c, f=f) for s, c, f in files])
    for folder in [path for path in tmp_path.rglob("*") if path.is_dir()]:
        for name in (".DS_Store", "._a b.MP4", "Thumbs.db"):
            (folder / name).write_text("junk")
    tree(tmp_path, ["__MACOSX/fire/x.png"])
    dataset = build("folder", tmp_path)
    assert dataset.counts == {"train": {"fire": 1, "normal": 1, "smoke": 1}, "test": {"smoke": 1}}
    assert dataset.records("test")[0]["label"] == 2


def test_clips_named_for_one_video_stay_together_and_copies_across_given_splits_are_reported(tmp_path):
    videos = {"fire": ("yard", "barn", "shed", "wood", "road"), "normal": ("fog", "rain", "dusk", "lamp", "snow")}
    names = [f"{label}/{video}_{i:03}.mp4" for label, own in videos.items() for video in own for i in range(2)]
    split = splits_by_name(build("folder", tree(tmp_path / "a", names)))
    assert all(split[name] == split[name.replace("001", "000")] for name in names)
    assert len(set(split.values())) == 3

    given = tree(tmp_path / "b", ["train/fire/a.png", "train/normal/b.png", "test/fire/c.png"])
    shutil.copy(given / "train/fire/a.png", given / "test/fire/d.png")
    assert build("folder", given).crossing_copies == [{"train": "train/fire/a.png", "test": "test/fire/d.png"}]


def test_numbered_folders_take_names_and_a_subfolder_of_frames_stays_together(tmp_path):
    tree(
        tmp_path,
        [f"{label}/video {label}{video}/{frame}.png" for label in "01" for video in range(3) for frame in range(3)],
    )
    dataset = build("folder", tmp_path, classes=("normal", "fire"))
    assert dataset.counts == {split: {"normal": 3, "fire": 3} for split in ("train", "validation", "test")}
    assert len({(name.rsplit("/", 1)[0], split) for name, split in splits_by_name(dataset).items()}) == 6


def test_a_changed_source_is_built_anew_and_an_unchanged_one_is_not(tmp_path):
    root = tree(tmp_path, ["train/fire/a.bmp", "train/normal/b.bmp"])
    cv2.imwrite(str(file := root / "train/fire/a.bmp"), picture(7))
    before, status = build("folder", root), file.stat()
    built_at = (before.folder / "dataset_info.json").stat().st_mtime_ns
    assert (build("folder", root).folder / "dataset_info.json").stat().st_mtime_ns == built_at
    cv2.imwrite(str(file), picture(8))
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert file.stat().st_size == status.st_size
    assert build("folder", root).digest != before.digest

    # What a killed build leaves is not taken for a finished one.
    shutil.rmtree(folder := build("folder", root).folder)
    folder.mkdir()
    (leftover := folder.with_name("incomplete.ABC_1.0.0")).mkdir()
    assert build("folder", root).sizes == {"train": 2}
    assert not leftover.exists()


def test_unreadable_files_are_listed_together_and_skipped_only_on_request(tmp_path, mffl, monkeypatch):
    root = tree(tmp_path, ["fire/a.png", "normal/b.png", "normal/long.mp4"])
    (root / "fire/text.mp4").write_text("not a video")
    (root / "normal/empty.jpg").touch()
    monkeypatch.setattr(decoding, "MAX_FRAMES", 2)
    code, out, err = mffl("build", "folder", root)
    assert (code, out) == (2, "")
    assert all(text in err for text in ("3 of 5 files", "text.mp4", "empty.jpg", "long.mp4 is past the limit"))
    code, out, _ = mffl("build", "folder", root, "--skip-unreadable")
    assert code == 0 and "Unreadable files left out: 3" in out


def test_a_build_that_will_not_fit_stops_early(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100))
    with pytest.raises(UserError, match="TFDS_DATA_DIR"):
        build("folder", tree(tmp_path, ["fire/a.png", "normal/b.png"]))


@pytest.mark.parametrize("name", ["../../escaped.png", "/escaped.png", "a\\..\\..\\escaped.png", "link"])
def test_an_archive_cannot_write_outside_its_folder(tmp_path, name):
    with zipfile.ZipFile(zipped := tmp_path / "a.zip", "w") as archive:
        archive.writestr(name, b"x")
    with tarfile.open(tarred := tmp_path / "a.tar", "w") as archive:
        member = tarfile.TarInfo(name)
        member.type, member.linkname = (tarfile.SYMTYPE, str(tmp_path)) if name == "link" else (tarfile.REGTYPE, "")
        archive.addfile(member)
    for path in [tarred] if name == "link" else [zipped, tarred]:
        with pytest.raises(UserError, match=r"outside|absolute"):
            archives.unpacked(path, tmp_path / "into")
    assert {path.name for path in tmp_path.rglob("*")} == {"a.zip", "a.tar", "into"}


def test_an_archive_past_the_limit_or_cut_short_is_refused(tmp_path, monkeypatch):
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("fire/a.png", bytes(10_000))
    monkeypatch.setattr(archives, "MAX_BYTES", 1000)
    with pytest.raises(UserError, match="past the limit"):
        build("folder", path)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(UserError, match="cannot be unpacked"):
        build("folder", path)


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 40)), min_size=1, max_size=80), st.randoms())
def test_splits_keep_groups_whole_and_ignore_the_order_of_files(items, random):
    rows = [(f"file{i}", label, group) for i, (label, group) in enumerate(items)]
    chosen = dict(zip(rows, split_groups(*zip(*rows, strict=True), PAPER_RATIO), strict=True))
    assert len({(row[2], split) for row, split in chosen.items()}) == len({row[2] for row in rows})
    assert {row[1] for row, split in chosen.items() if split == "train"} == {row[1] for row in rows}
    random.shuffle(rows)
    assert split_groups(*zip(*rows, strict=True), PAPER_RATIO) == [chosen[row] for row in rows]


@given(st.integers(0, 2**32))
def test_copy_groups_are_those_of_comparing_every_pair(seed):
    rng = random.Random(seed)
    hashes = [rng.getrandbits(63) for _ in range(4)]
    for _ in range(60):
        hashes.append(rng.choice(hashes) ^ sum(1 << bit for bit in rng.sample(range(63), rng.choice([0, 2, 8, 8, 9]))))
    near = [[(a ^ b).bit_count() <= 8 for a in hashes] for b in hashes]
    expected, actual = connected_components(np.array(near))[1], copy_groups([value << 1 for value in hashes])
    assert ((actual[:, None] == actual) == (expected[:, None] == expected)).all()


def test_batches_depend_on_the_step_alone_not_on_workers_hosts_or_the_start(tmp_path):
    dataset = build(
        "folder", tree(tmp_path, [f"train/{c}/{i}.mp4" for c in ("fire", "normal", "smoke") for i in range(2)])
    )
    data = load_config("fsvr", ["--config.data.size=16", "--config.data.num_frames=2"]).data

    def stream(steps, workers=0, share=None, seed=1, key="clips"):
        return np.stack([batch[key] for batch in training_batches(dataset, data, 4, steps, seed, workers, share)])

    whole = stream(range(6))
    assert (stream(range(2, 6), workers=2) == whole[2:]).all()
    assert (np.concatenate([stream(range(6), share=Share(i, 2)) for i in range(2)], axis=1) == whole).all()
    assert (stream(range(6), seed=2) != whole).any()
    epochs = stream(range(6), key="labels").reshape(4, 6)
    assert (np.sort(epochs) == [0, 0, 1, 1, 2, 2]).all() and len({tuple(epoch) for epoch in epochs}) > 1


@pytest.mark.parametrize(("free", "expected"), [(64 * 2**20, 0), (8 * 2**30, 14)])
def test_workers_give_way_to_threads_where_shared_memory_is_as_small_as_dockers(free, expected, monkeypatch):
    monkeypatch.setattr(pipeline, "core_count", lambda: 16)
    monkeypatch.setattr(pipeline.shutil, "disk_usage", lambda _: SimpleNamespace(free=free))
    assert pipeline.worker_count(load_config("fsvr").data, 16, on_accelerator=True) == expected


def test_the_cards_command_with_no_data_says_how_to_get_it(tmp_path, mffl, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code, _, err = mffl("--config", "configs/fsvr.py")
    assert code == 2
    assert all(text in err for text in ("github.com/GNNUCV/MFFLNet", str(Path("data/fsvr")), "configs/demo.py"))
