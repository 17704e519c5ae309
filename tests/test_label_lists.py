import unicodedata

import pytest

from mffl_jax.datasets.layouts import from_list
from mffl_jax.errors import UserError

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
        (f"{A} -1\n", r"labels.csv:1: label -1"),
        (f"{A},1\n{B},\n", r"labels.csv:2: no label"),
        (f"{A}\n{B},1\n", r"labels.csv:1: expected path, label"),
        (f"{A},1\nabsent.mp4,1\n", r"labels.csv:2: there is no file 'absent.mp4'"),
        (f"{A},1\n{A},0\n", r"labels.csv:2: .* listed above with another label"),
        (f"path,label,split\n{A},1,dev\n", r"labels.csv:2: split 'dev'"),
        (f"path,label,start,end\n{A},1,0,4\n", "mffl cut"),
        (f"{A},50,1\n{B},50,0\n", "labels.csv:1"),
        (f"{A},0,1\n{B},1,0\n", "labels.csv:1"),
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
