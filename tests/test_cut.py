import csv

import numpy as np
import pytest

from mffl_jax.datasets.builder import BuildOptions
from mffl_jax.datasets.dataset import build_dataset
from mffl_jax.media.reading import read_frames
from tests.support import picture, save_video


def footage(path, seconds=8, seed=0, stamps=None):
    """The picture changes every second."""
    stamps = stamps or list(range(5 * seconds))
    return save_video(path, [picture(100 * seed + stamp // 5) for stamp in stamps], 5, stamps)


@pytest.fixture
def cut(tmp_path, mffl):
    def run(*tables, options=(), code=0):
        paths = [tmp_path / f"labels{i}.csv" for i in range(len(tables))]
        for path, text in zip(paths, tables, strict=True):
            path.write_text(text)
        result = mffl("cut", *paths, "--out", tmp_path / "out", *options)
        assert result[0] == code, result
        return sorted(f"{path.parent.name}/{path.stem}" for path in tmp_path.glob("out/*/*/*")), result[1] + result[2]

    return run


@pytest.mark.parametrize(
    "table",
    [
        "path,label,start,end\na.mp4,fire,1,5.5\n",
        "a.mp4,1,0:01,0:05.5\n",
        "Drill 4;;;;\r\nEnd (s);Start (s);Notes;Class;File\r\n5,5;00:00:01;x;Fire;a.mp4\r\n;;;;\r\n",
    ],
)
def test_a_span_becomes_whole_clips_of_the_right_frames(tmp_path, cut, table):
    footage(tmp_path / "a.mp4")
    assert cut(table)[0] == ["fire/a_00001000", "fire/a_00003000"]
    frames = [frame.pixels().astype(int) for frame in read_frames(next(tmp_path.rglob("a_00003000.mp4")))]
    assert len(frames) == 10
    assert abs(frames[0] - picture(3)).mean() < 10 and abs(frames[-1] - picture(4)).mean() < 10


def test_each_kind_of_drop_is_counted(tmp_path, cut):
    footage(tmp_path / "changes.mp4")
    footage(tmp_path / "gap.mkv", seed=1, stamps=[*range(13), *range(30, 40)])
    clips, out = cut(
        "changes.mp4,normal,0,3\nchanges.mp4,fire,3,8\ngap.mkv,smoke,0,8\n",
        "changes.mp4,normal,0,3\nchanges.mp4,fire,3,6\nchanges.mp4,smoke,6,8",
    )
    assert clips == ["fire/changes_00004000", "normal/changes_00000000", "smoke/gap_00000000", "smoke/gap_00006000"]
    assert all(
        text in out for text in ("label changes inside the clip: 1", "label files disagree: 1", "frames are missing: 2")
    )


def test_redundant_and_low_quality_clips_go_on_request(tmp_path, cut):
    sharp = np.random.default_rng(0).integers(0, 256, (120, 160, 3), np.uint8)
    save_video(tmp_path / "still.mp4", [sharp] * 30, 5)
    save_video(tmp_path / "black.mp4", [0 * sharp] * 10, 5)
    clips, out = cut("still.mp4,fire,0,6\nblack.mp4,normal,0,2\n", options=["--drop-redundant", "--drop-low-quality"])
    assert clips == ["fire/still_00000000"]
    assert "redundant: 2" in out and "low quality: 1" in out


def test_sources_stay_in_one_split_and_the_result_builds_as_it_is(tmp_path, cut):
    rows = [f"{footage(tmp_path / f'v{i}.mp4', 2, i).name},{i // 10},0,2,=camera{i // 2}\n" for i in range(20)]
    cut("path,label,start,end,source\n" + "".join(rows), options=["--ratio", "2:2:6"])
    with (tmp_path / "out/clips.csv").open() as file:
        pairs = {(row["source"], row["split"]) for row in csv.DictReader(file)}
    assert len(pairs) == 10 and all(source.startswith("'=") for source, _ in pairs)
    counts = build_dataset("folder", str(tmp_path / "out"), BuildOptions()).counts
    assert counts == {split: {"normal": n, "fire": n} for split, n in (("train", 2), ("validation", 2), ("test", 6))}
    assert "already exists" in cut("v0.mp4,fire,0,2\n", code=2)[1]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a.mp4,fire,5,2", "labels0.csv:1: the span ends at 2 s"),
        ("a.mp4,fire,soon,2", "labels0.csv:1: the start 'soon'"),
        ('a.mp4,fire,0,"1,500"', "thousands or decimals"),
        ("a.mp4;fire;0,5;1.500", "thousands or decimals"),
        ("a.mp4,../up,0,2", "cannot name a folder"),
        ("a.mp4,fire,01:30:00,02:00:00", "lasts 8.0 s, but is labelled from 5400"),
        ("a.mp4,fire,00:00:00,00:01:00", "lasts 8.0 s, but is labelled from 0 to 60 s"),
        ("a.mp4,fire,0,20", "frame numbers"),
        ("a.mp4,fire,0,1", "No labelled span holds a whole 2 s clip"),
        ("a.mp4,fire,0,2\nbad.mp4,fire,0,2", "bad.mp4 cannot be opened"),
    ],
)
def test_a_mistake_gets_a_message_and_writes_nothing(tmp_path, cut, row, message):
    footage(tmp_path / "a.mp4")
    (tmp_path / "bad.mp4").write_text("text")
    assert message in cut(row, code=2)[1]
    assert {path.name for path in tmp_path.iterdir()} == {"a.mp4", "bad.mp4", "labels0.csv"}
