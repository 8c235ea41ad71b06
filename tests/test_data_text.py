"""Text formats with one record per line, and the selection of files in a directory."""

import gzip
import json

import chess
import numpy as np
import pytest
from data_helpers import read_plain
from fsspec.compression import compr
from helpers import DATA, SAMPLE, SMALL_RUN, nnue, refusal, train

from nnue_forge import native
from nnue_forge.data_loader.dataset import DataSet
from nnue_forge.data_loader.files import expand, open_file
from nnue_forge.data_loader.filters import Filters
from nnue_forge.data_loader.scores import mate_in_moves
from nnue_forge.features.batch import SAMPLE as SAMPLE_DTYPE
from nnue_forge.training.result_only import resolve_result_only_filters
from nnue_forge.training.settings import Settings
from nnue_forge.uci.units import Units

CASES = DATA / "cases"
EXPECTED = {case["file"]: case for case in json.loads((CASES / "expected.json").read_text())}
TEXT_CASES = [name for name in EXPECTED if ".pgn" not in name]
WHITE_FEN, BLACK_FEN = (f"r3k3/8/8/8/8/8/4P3/4K2R {side} Kq - 0 30" for side in "wb")
BULLET_LINE = f"{WHITE_FEN} | 9 | 1.0\n"

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")


@pytest.fixture
def convert(tmp_path):
    def convert_content(name, content, *flags):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        nnue("data", "convert", name, "out.plain", "--force", *flags)
        return read_plain(tmp_path / "out.plain")

    return convert_content


def read_samples(path):
    file = open_file(path)
    chunks = [native.all_samples(file.reader, span) for span in file.places()]
    return np.concatenate(chunks).view(SAMPLE_DTYPE)


def filter_samples(data, filters):
    return np.concatenate(data.sift(data.chunks, data.calibrate(filters).filter, 10**6))


@pytest.mark.parametrize("name", EXPECTED)
def test_case_converts_to_the_expected_values(convert, name):
    case = EXPECTED[name]
    records = convert(name, (CASES / name).read_bytes(), *case["flags"])
    assert [record[2] for record in records] == case["scores"]
    if "results" in case:
        assert [record[4] for record in records] == case["results"]


@pytest.mark.parametrize("name", TEXT_CASES)
def test_loader_and_converter_ignore_titles_line_ends_and_concatenation(convert, tmp_path, name):
    text = (CASES / name).read_text()
    expected = convert(name, text) * 2
    expected_samples = read_samples(tmp_path / "out.plain").tobytes() * 2
    saved = "\ufeff" + text.replace("\n", " \r\n\r\n")
    assert convert(name, f"Positions, 2027\r\n\r\n{saved}# second part\n{saved}") == expected
    assert read_samples(tmp_path / name).tobytes() == expected_samples


@pytest.mark.parametrize("name", TEXT_CASES)
def test_compressed_text_converts_across_blocks(convert, tmp_path, monkeypatch, name):
    content = (CASES / name).read_bytes()
    expected = convert(name, content)
    monkeypatch.setattr("nnue_forge.datatools.convert_text.BLOCK_LENGTH", 256)
    with (tmp_path / "packed").open("wb") as raw, compr["zstd"](raw, mode="wb") as stream:
        stream.write(content)
    assert convert(f"{name}.zst", (tmp_path / "packed").read_bytes()) == expected
    assert "`nnue data convert`" in refusal(nnue, "data", "check", f"{name}.zst")


@pytest.mark.parametrize(
    ("content", "score", "result"),
    [
        ("r3k3/8/8/8/8/8/4P3/4K2R b | 25 | 1/2", -25, 0),
        (f"fen | score | result\n{BLACK_FEN} | \u221225 | [0.0]", 25, 1),
        (f'"fen";"eval";"result"\n"{BLACK_FEN}";"25";"2";;', 25, 1),
        (f",fen,eval,result\n0,{BLACK_FEN},25,0", 25, -1),
        (f"{BLACK_FEN}\t25\t1", 25, 0),
        (f"{BLACK_FEN} | 25 | 1-0 |\n||", -25, -1),
        (f"{BLACK_FEN} [1.0]", 32002, -1),
        (f'{BLACK_FEN[:-5]} c0 "a, b"; c9 "0-1"; id "c";', 32002, 1),
        (f"FEN,Evaluation,Move\n{BLACK_FEN},\ufeff+100,a8a1", -208, 0),
        (f"FEN,Evaluation\n{BLACK_FEN},-99999", 31507, 0),
        (f"FEN,Evaluation\n{BLACK_FEN},#+3", mate_in_moves(-3), 0),
        (f"FEN,Evaluation\n{BLACK_FEN},#-3", mate_in_moves(3), 0),
        (f"FEN,Evaluation\n{WHITE_FEN},#+300", mate_in_moves(300), 0),
    ],
    ids=range(13),
)
def test_field_spellings(convert, content, score, result):
    assert [(record[2], record[4]) for record in convert("a.csv", content)] == [(score, result)]


def test_lichess_record_is_the_first_variation_of_the_deepest_search(convert):
    variations = [{"line": "e8a8 e1h1", "mate": -2}, {"cp": 5, "line": "a8a1"}]
    searches = [{"depth": 40, "pvs": variations}, {"pvs": variations[1:], "depth": 39}]
    line = json.dumps({"evals": searches, "note": '"}', "fen": BLACK_FEN}, separators=",:")
    assert convert("a.jsonl", line) == [(BLACK_FEN, "e8c8", 31997, 9999, 0)]


def test_units_of_a_release_depend_on_each_positions_material(convert):
    records = convert(
        "a.csv", f"FEN,Eval\n{WHITE_FEN},250\n{chess.STARTING_FEN},250", "--units", "sf17"
    )
    expected = [Units("17").score(250, chess.Board(record[0])) for record in records]
    assert [record[2] for record in records] == expected and expected[0] != expected[1]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (f"{WHITE_FEN},25", "line 1: the line has none of these layouts"),
        (f"FEN,Result\n{WHITE_FEN},1", "line 2: the line has none of these layouts"),
        (f"FEN,Evaluation\n{WHITE_FEN},0.25", "'0.25' is not a whole number of centipawns"),
        (f"FEN;Evaluation\n{WHITE_FEN};0,25", "'0,25' is not a whole number of centipawns"),
        (f"{WHITE_FEN},25,1.0", "'1.0' is not a result: 0, 1 or 2"),
        (f"{WHITE_FEN},25,1\n{WHITE_FEN},25,0.5\n" * 9, "line 2: '0.5' is not a result"),
        (f'{{"fen": "{WHITE_FEN}", "evals": [{{"pvs": [{{"cp": 1', "truncated"),
        (f'{{"fen": "{WHITE_FEN}", "evals": []}}', "'cp' or 'mate'"),
        (BULLET_LINE.encode("utf-16"), "not UTF-8"),
        (f"{WHITE_FEN[:-5]} | 0.25 | [1.0]", "'0.25' is not a whole score"),
        (f"{WHITE_FEN} 25 [1.0]", "'25' is not part of a FEN"),
    ],
    ids=range(11),
)
def test_ambiguous_or_invalid_text_is_an_error(tmp_path, content, cause):
    (tmp_path / "a.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    for command in ("convert", "a.csv", "a.bin", "--skip-damaged"), ("check", "a.csv"):
        message = refusal(nnue, "data", *command)
        assert "a.csv: " in message and cause in message


def test_damaged_line_is_located_or_skipped(convert, tmp_path, monkeypatch):
    monkeypatch.setattr("nnue_forge.datatools.convert_text.BLOCK_LENGTH", 256)
    assert len(convert("a.txt", BULLET_LINE * 30 + "oops\n" + BULLET_LINE, "--skip-damaged")) == 31
    assert "a.txt: line 31: " in refusal(nnue, "data", "convert", "a.txt", "a.bin")
    assert "a.txt: line 31 (byte" in refusal(nnue, "data", "check", "a.txt")


@pytest.mark.parametrize("name", ["evaluations.csv", "cloud-evals.jsonl"])
def test_record_without_result_never_becomes_a_draw(name):
    nnue("data", "convert", CASES / name, "a.binpack")
    for source in CASES / name, "a.binpack":
        samples = filter_samples(DataSet.open([source]), Filters())
        assert samples["result"].tolist() == [-3] * 6  # Sample::kNoResult
        assert sorted(samples["score"]) == [-512, -160, 137, 243, 277, 915]
        summary = json.loads(nnue("data", "info", source, "--json"))
        assert (summary["no_result"], summary["result"]["draw"]) == (1, 0)
        for target in "a.bullet", "a.marlin", "a.vf":
            assert "has no result" in refusal(nnue, "data", "convert", source, target)


@pytest.fixture(params=["a.epd", "a.binpack"])
def result_only_path(request, tmp_path):
    nnue("data", "head", SAMPLE, "--positions", 9000, "-o", "all.plain")
    records = read_plain(tmp_path / "all.plain")
    lines = []
    for fen, *_, result in records:
        spelling = ("1/2-1/2", "1-0", "0-1")[result if " w " in fen else -result]
        lines.append(f'{fen} c9 "{spelling}";\n')
    (tmp_path / "a.epd").write_text("".join(lines))
    nnue("data", "convert", "a.epd", "a.binpack")
    return request.param


def test_result_only_data_requires_wdl_1(result_only_path):
    run = result_only_path, *SMALL_RUN, "--epoch-size", 1024, "--max-epochs", 1
    for flags in (), ("--start-wdl", 1, "--end-wdl", 0.5), ("--wdl", 1, "--w1", 1):
        assert "requires --wdl 1" in refusal(train, *run, *flags)
    assert "Finished" in train(*run, "--wdl", 1)


def test_filters_do_not_bias_result_only_data(result_only_path, tmp_path):
    data = DataSet.open([result_only_path])
    settings = Settings(
        data=(result_only_path,), lambda_=0, soft_early_fen_skipping=0, smart_fen_skipping=False
    )
    samples = filter_samples(data, resolve_result_only_filters(data, settings))
    expected = [record[4] for record in read_plain(tmp_path / "all.plain")]
    assert sorted(samples["result"]) == sorted(expected)


def create_files(directory, contents):
    for name, content in contents.items():
        (path := directory / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)


def list_names(pattern):
    return [path.name for path in expand(pattern)]


def test_directory_excludes_hidden_and_trash_directories(tmp_path):
    names = "a.txt", ".Trash-1000/files/b.txt", "$RECYCLE.BIN/c.txt", "sub/.git/d.txt"
    create_files(tmp_path / "data", dict.fromkeys(names, BULLET_LINE))
    for pattern in "data", "data/*", "data/**/*.txt":
        assert list_names(pattern) == ["a.txt"]
    assert list_names("data/.Trash-1000") == ["b.txt"]


def test_directory_includes_labelled_text_and_no_other_text(tmp_path):
    data = {name: (CASES / name).read_text() for name in TEXT_CASES}
    data["header.txt"] = "fen | score | wdl\n" + BULLET_LINE
    book = f'{WHITE_FEN}\n{BLACK_FEN[:-5]} bm Ra1; id "1"; ce 3;\n'
    others = {
        "README.txt": f"Our data.\nEach line is like this:\n{BULLET_LINE}J\xf6rg.\n".encode(
            "latin-1"
        ),
        "metrics.csv": "epoch,loss\n1,0.5\n",
        "book.epd": book,
        "other.epd.gz": gzip.compress(book.encode()),
    }
    create_files(tmp_path, data | others)
    assert list_names(".") == sorted(data)
    assert "header.txt: OK, 1 positions" in nnue("data", "check", ".")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("b.txt", BULLET_LINE.encode("utf-16"), "not UTF-8"),
        ("b.txt", f"header\n{WHITE_FEN} | 0.25 | 1.0", "'0.25' is not"),
        ("b.csv", f"{WHITE_FEN},25", "none of these layouts"),
        ("b.csv.gz", gzip.compress(f"{WHITE_FEN},25,2".encode()), "unpack it"),
    ],
    ids=range(4),
)
def test_directory_reports_labelled_text_that_it_cannot_read(tmp_path, name, content, cause):
    create_files(tmp_path, {"a.txt": BULLET_LINE, name: content})
    message = refusal(nnue, "data", "info", ".")
    assert name in message and cause in message


def test_q_binpack_is_not_mixed_with_centipawn_scores(tmp_path):
    create_files(tmp_path, dict.fromkeys(["x.binpack", "x.q.binpack"], SAMPLE.read_bytes()))
    assert list_names(".") == list_names("*.binpack") == ["x.binpack"]
    assert "same games" in refusal(nnue, "data", "info", "x.binpack", "x.q.binpack")
    create_files(tmp_path, {"y.q.binpack": SAMPLE.read_bytes()})
    assert list_names("*.q.binpack") == ["x.q.binpack", "y.q.binpack"]
    assert "y.q.binpack: its scores are 32000 times" in refusal(nnue, "data", "info", ".")
