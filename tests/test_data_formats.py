import hashlib
import re

import pytest
from helpers import DATA, nnue, plain_text, random_games, refusal

from nnue_forge.datatools.convert import convert


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def test_conversions_have_the_checksums_of_stockfishs_converter(shared, tmp_path):
    rows = re.findall(r"\| `(\S+)` \| as `(\S+)` \| `(\w+)`", (shared / "README.md").read_text())
    assert len(rows) == 28
    for name, suffix, expected in rows:
        nnue("data", "convert", shared / name, tmp_path / f"out{suffix}", "--force")
        assert sha256(tmp_path / f"out{suffix}") == expected, (name, suffix)


@pytest.mark.parametrize("name", ["small", "chunk-limits", "dfrc", "edge-cases"])
def test_a_binpack_is_written_again_byte_for_byte(shared, tmp_path, name):
    convert(shared / f"{name}.binpack", tmp_path / "out.binpack")
    assert sha256(tmp_path / "out.binpack") == sha256(shared / f"{name}.binpack")


@pytest.mark.parametrize("suffix", [".binpack", ".bin"])
def test_random_games_from_python_chess_come_back_unchanged(tmp_path, suffix):
    source = tmp_path / "games.plain"
    source.write_text(plain_text(random_games(seed=5, games=150)))
    assert source.stat().st_size > 1.2e6  # several chunks
    convert(source, tmp_path / f"games{suffix}")
    convert(tmp_path / f"games{suffix}", tmp_path / "back.plain")
    assert sha256(tmp_path / "back.plain") == sha256(source)


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "  \t\n\n"),
        lambda text: text.rstrip("\n"),
        lambda text: re.sub(r"(?m)^(fen|move|score|ply|result|e)\b", lambda m: m[0].upper(), text),
        lambda text: text.replace(" 0 1\n", "\n"),
        lambda text: text.replace(" 0 1\n", ' bm e4; id "1";\n'),
    ],
)
def test_text_as_people_save_it(tmp_path, change):
    messy = tmp_path / "données à moi.PLAIN"
    messy.write_bytes(change((DATA / "edge-cases.plain").read_text()).encode())
    convert(messy, tmp_path / "out.BIN")
    # The converter's checksum for the clean file.
    assert sha256(tmp_path / "out.BIN").startswith("8bbd48571bfcd10466a2ec3f179e2400")


@pytest.mark.parametrize(
    ("number", "line", "cause"),
    [
        (7, "fen 8/8/8/8/8/8/8/8 w - - 0 1", "one king a side"),
        (7, "fen rnbqkbnr/ppp w - - 0 1", "board of a FEN"),
        (8, "move Nf3", "a move"),
        (9, "score 40000", "a score"),
        (9, "score 1 234", "more than one value"),
        (11, "result 2", "a result"),
        (11, "result 0.5", "a result"),
        (11, "ply 3", "a second 'ply'"),
    ],
)
def test_a_wrong_line_is_named_by_number(tmp_path, number, line, cause):
    lines = (DATA / "edge-cases.plain").read_text().splitlines()
    lines[number - 1] = line
    (tmp_path / "bad.plain").write_text("\n".join(lines))
    message = refusal(nnue, "data", "convert", tmp_path / "bad.plain", tmp_path / "out.bin")
    assert f"bad.plain: line {number} " in message and cause in message
    assert [path.name for path in tmp_path.iterdir()] == ["bad.plain"]
