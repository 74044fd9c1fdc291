import pytest
from typer.testing import CliRunner

from warploom import viz
from warploom.cli import app


def show(*words):
    return CliRunner().invoke(app, ["show", *words])


def test_a_table():
    assert show("(2,3):(10,1)").stdout.splitlines() == [
        "(2,3):(10,1)",
        "",
        "     0   1   2",
        "  +-----------",
        "0 |  0   1   2",
        "1 | 10  11  12",
    ]


def test_the_other_pictures(tmp_path):
    assert "T1 V0  T1 V1" in show("(2,2):(1,2)", "--tile", "(2,2)").stdout
    assert show("S<3,4,3>", "--banks", "16", "--svg", str(tmp_path / "é.svg")).exit_code == 0
    assert (tmp_path / "é.svg").read_text("utf-8") == viz.draw_banks("S<3,4,3>", 16).svg


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["(4,8):(8,1"], "expected `,` or `)`"),
        (["(4,8):8"], "not nested like the shape"),
        (["(99999,99999)"], "has 9,999,800,001 elements"),
        (["(4,4)", "--tile", "(2,2)"], "outside the tile"),
        (["(4,4)", "--tile", "4", "--banks", "8"], "choose one"),
        (["4", "--svg", "no/such/folder.svg"], "No such file"),
    ],
)
def test_mistakes(words, message):
    result = show(*words)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
