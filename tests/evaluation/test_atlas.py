import pytest

from deeptof.core.errors import InputError
from deeptof.evaluation.atlas import read_region_names, without_side


@pytest.mark.parametrize(
    "text",
    [
        "12,Left putamen\n51,area 4\n",
        '\ufeffMy atlas;\r\nlabel;name\r\n\r\n12; Left putamen ;x\r\n"51";"area 4"\r\n',
        "index\tname\n0\tbackground\n12\tLeft putamen\n51.0\tarea 4",
    ],
)
def test_names_as_people_save_them(tmp_path, text):
    (tmp_path / "names.csv").write_text(text, encoding="utf-8")
    assert read_region_names(tmp_path / "names.csv") == {12: "Left putamen", 51: "area 4"}


def test_a_colour_table(tmp_path):
    (tmp_path / "lut.txt").write_text(
        "#No. Label R G B A\n0 Unknown 0 0 0 0\n 12  Left-Putamen  236 13 176 0\n"
    )
    assert read_region_names(tmp_path / "lut.txt") == {12: "Left-Putamen"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"putamen,12", "names no region"),
        (b"1,a\n1,b", "two names"),
        (b'1,a\n"1,001",b', "line 2"),
        (b"1,\xfc", "UTF-8"),
    ],
)
def test_unusable_names_are_refused(tmp_path, content, message):
    (tmp_path / "names.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_region_names(tmp_path / "names.csv")


@pytest.mark.parametrize(
    "name", ["left insula", "Right-insula", "insula_L", "ctx-rh-insula", "insula (left)", "insula"]
)
def test_sides_merge(name):
    assert without_side(name) == "insula"
