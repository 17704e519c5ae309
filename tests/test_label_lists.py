import unicodedata

import pytest

from mffl_jax.datasets.layouts import from_list
from mffl_jax.errors import UserError
from mffl_jax.labels.names import class_name
from mffl_jax.labels.spans import Span, check_span_ends, read_spans

NAMES = ("drill (31).mp4", "sub/forêt.MP4")
A, B = NAMES


@pytest.fixture
def listed(tmp_path):
    (tmp_path / "sub").mkdir()
    for name in NAMES:
        (tmp_path / name).touch()

    def read(content, classes=()):
        (table := tmp_path / "labels.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return [(example.path.relative_to(tmp_path).as_posix(), example.label) for example in from_list(table, classes)]

    return read


@pytest.mark.parametrize(
    "content",
    [
        f"{A} 1\n{B} 0\n",
        f"\ufeff{A} 1\r\n\r\n{B}   0",
        f"path label\n{A} 1\r{B} 0\r",
        f"{A},1\n,\n{B},0\n",
        f'"{A}", "Fire"\n"{B}", "no_fire"\n',
        f"{A},1e+00\n{B},0e+00\n",
        f"{A},ＦＩＲＥ\n{B},normal\n",
        f"{A}\t1.0\n{B}\t0.0\n",
        f"Labels for May;;\n\nClass;Notes;File Name\nFIRE;big, bright;{A}\nNormal;;{B}\n;;\n",
        f"sep=;\npath;label\n{A};1\npath;label\n{B};0\n",
        f"# checked twice\n{A} 1\n{A} 1\n# and\n{B.replace('/', chr(92))} 0\n",
        f"{A},1\n{B},0\n".encode("cp1252"),
        unicodedata.normalize("NFD", f"{A},1\n{B},0\n"),
        f"path\tlabel\r\n{A}\t1\r\n{B}\t0\r\n".encode("utf-16"),
    ],
)
def test_lists_as_people_save_them(listed, content):
    assert listed(content) == [(A, "fire"), (B, "normal")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"{A} 1\n{B} 3\n", r"labels.csv:2: label 3, but there are 3 classes"),
        (f"{A},1\n{B},about 1\n", r"labels.csv:2: label 'about 1' is not one of"),
        (f"{A},fire\n{B},#N/A\n", r"labels.csv:2: the label is '#N/A'"),
        (f"{A},0.5\n", "label 0.5, but"),
        (f"path,label,split\n{A},train\n", "the label is 'train'"),
        (f"{A} -1\n", r"labels.csv:1: label -1"),
        (f"{A},1\n{B},\n", r"labels.csv:2: no label"),
        (f"{A}\n{B},1\n", r"labels.csv:1: expected path, label"),
        (f"{A},1\nabsent.mp4,1\n", r"labels.csv:2: there is no file 'absent.mp4'"),
        (f"{A},1\n{A},0\n", r"labels.csv:2: .* listed above with another label"),
        (f"path,label,split\n{A},1,dev\n", r"labels.csv:2: split 'dev'"),
        (f"path,label,start,end\n{A},1,0,4\n", "mffl cut"),
        (f"{A},50,1\n{B},50,0\n", "labels.csv:1"),
        (f"{A},0,1\n{B},1,0\n", "labels.csv:1"),
        (f"{A},火\n{A},火\n".encode("gbk"), "labels.csv:1: .* Save it as UTF-8"),
        (f"{A},烟雾\n".encode("gbk"), "Save it as UTF-8"),
        (f"{A},огонь\n".encode("cp1251"), "Save it as UTF-8"),
        ("火灾.mp4,1\n".encode("gbk"), "Save it as UTF-8"),
        (f"{A},normal\n{B},None\n", "labels.csv:2: the label None"),
        ("path,label\n", "no rows"),
        ("", "no rows"),
        (b"PK\x03\x04\x00\x00\x00\x81\x8d", "not a text file"),
    ],
)
def test_bad_lists_name_the_line_and_the_cause(listed, content, message):
    with pytest.raises(UserError, match=message):
        listed(content)


def test_numbered_labels_take_the_users_names(listed):
    assert listed(f"{A} 0\n{B} 1\n", ("Fire", "non-fire")) == [(A, "fire"), (B, "normal")]


@pytest.mark.parametrize(
    ("name", "content", "first"),
    [
        ("classes.txt", "Smoke\r\nno_smoke\r\n\r\n", 0),
        ("synsets.txt", "smoke\nnormal", 0),
        ("obj.names", "smoke\nnormal\n", 0),
        ("classInd.txt", "1 smoke\n2 Non Smoke\n", 1),
        ("label_map.txt", "normal 1\nsmoke 0\n", 0),
        ("classes.csv", "id,name\n0,smoke\n1,normal\n", 0),
        ("data.yaml", "nc: 2\rnames:\r  1: normal\r  0: smoke\r", 0),
    ],
)
def test_numbered_labels_take_the_names_beside_the_list(listed, tmp_path, name, content, first):
    (tmp_path / name).write_text(content)
    assert listed(f"{A} {first}\n{B} {first + 1}\n") == [(A, "smoke"), (B, "normal")]
    assert listed(f"{A} 0\n{B} 1\n", ("fire", "normal")) == [(A, "fire"), (B, "normal")]
    (spans := tmp_path / "spans.csv").write_text(f"{A},{first},0,2\n")
    assert read_spans([spans], ())[0][tmp_path / A] == [Span("smoke", 0, 2, 0)]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"classInd.txt": "1 fire\n2 normal\n"}, "label 0, but .* count from 1"),
        ({"classes.txt": "fire\nnormal\n", "synsets.txt": "normal\nfire\n"}, "but synsets.txt says"),
        ({"classes.txt": "fire\n\nnormal\n"}, "one class on each line"),
        ({"classes.txt": ""}, "is empty"),
        ({"classes.txt": "class\nfire\nnormal\n"}, "one class on each line"),
        ({"classes.txt": "火灾\n正常\n"}, "Save it as UTF-8"),
    ],
)
def test_names_that_do_not_settle_the_numbers_are_refused(listed, tmp_path, files, message):
    for name, content in files.items():
        (tmp_path / name).write_text(content, "gbk")
    with pytest.raises(UserError, match=message):
        listed(f"{A} 0\n{B} 1\n")


def test_a_legacy_encoding_is_read_where_it_is_sure_or_does_not_matter(listed):
    assert listed(f"{A},fumée\n".encode("cp1252")) == [(A, "fumée")]
    assert listed(f"path,label,notes\n{A},fire,火灾\n".encode("gbk")) == [(A, "fire")]


def test_every_word_for_normal():
    words = ["no_smoke", "Non Smoke", "NoSmoke", "without-flames", "no fire or smoke", "smoke_free", "Normal_Videos"]
    assert set(map(class_name, words)) == {"normal"}
    others = ["fire_no_smoke", "smoke without fire", "steam", "north"]
    assert list(map(class_name, others)) == others


def test_a_missing_file_is_not_replaced_by_a_namesake_above(listed, tmp_path):
    (table := tmp_path / "sub/labels.csv").write_text(f"forêt.MP4,1\n{A},0\n")
    with pytest.raises(UserError, match=r"labels.csv:2: there is no file 'drill"):
        from_list(table, ())
    table.write_text(f"{B},1\n{A},0\n")
    assert [example.path for example in from_list(table, ())] == [tmp_path / B, tmp_path / A]


def test_spans_may_name_folders_and_spell_a_source_two_ways(listed, tmp_path):
    (table := tmp_path / "spans.csv").write_text(f"sub,smoke,1:00,2:00\n{A},fire,0,2\n")
    assert read_spans([table], (), folders=True)[0][tmp_path / "sub"] == [Span("smoke", 60, 120, 0)]
    table.write_text(f"sbu,smoke,1:00,2:00\n{A},fire,0,2\n")
    with pytest.raises(UserError, match=r"spans.csv:1: there is no file 'sbu'"):
        read_spans([table], (), folders=True)
    table.write_text(f"path,label,start,end,source\n{A},fire,0,2,North Cam\n{B},fire,0,2,north_cam\n")
    assert set(read_spans([table], ())[1].values()) == {"North Cam"}


def test_a_span_may_be_rounded_up_but_not_end_far_past_its_video(tmp_path):
    check_span_ends(tmp_path, [Span("fire", 0, 41, 0)], 39.96)
    for end in (50, 120):
        with pytest.raises(UserError, match=f"labelled from 0 to {end} s"):
            check_span_ends(tmp_path, [Span("fire", 0, end, 0)], 39.96)
