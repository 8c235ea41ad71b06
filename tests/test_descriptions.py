"""Users' descriptions: other engines' nets against those engines, new shapes, and mistakes."""

import hashlib
import json
import re
import struct

import chess
import numpy as np
import pytest
import torch
from helpers import DATA, ROOT, SAMPLE, VECTORS, last, nnue, refusal, rough_model, serialize, train
from vectors import make_other_net

import nnue_forge
from nnue_forge.architecture.shapes import named
from nnue_forge.architecture.tables import from_table, presets, to_table
from nnue_forge.formats.files import read_net
from nnue_forge.nets import files
from nnue_forge.nets.fresh import fresh_model
from nnue_forge.support.errors import InputError

EXAMPLES = ROOT / "examples" / "nets"
FENS = (VECTORS / "positions.fen").read_text().splitlines()
SHORT = [
    "--batch-size",
    "1024",
    "--epoch-size",
    "8192",
    "--max-epochs",
    "2",
    "--validation-size",
    "2000",
    "--seed",
    "1",
]

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")


@pytest.mark.parametrize("name", presets())
def test_a_preset_passes_the_checks_of_a_users_file(name):
    assert from_table(json.loads(json.dumps(to_table(named(name))))) == named(name)


@pytest.mark.parametrize("engine", sorted(path.stem for path in EXAMPLES.glob("*.toml")))
def test_evaluation_equals_the_engines_and_conversion_keeps_every_byte(request, tmp_path, engine):
    net, arch = tmp_path / "a.bin", EXAMPLES / f"{engine}.toml"
    if engine == "publius":
        net = request.getfixturevalue("shared").parent / "vectors/other-engines/publius/net.bin"
    else:
        make_other_net.write_net(engine, net)
    recorded = (VECTORS / "other-engines" / f"{engine}.tsv").read_text()
    rows = [line.split("\t") for line in recorded.splitlines() if line[0] != "#"]
    (tmp_path / "a.fen").write_text("\n".join(row[0] for row in rows))
    printed = nnue("eval", net, "--arch", arch, "--fens", "a.fen").splitlines()
    gaps = [
        abs(int(line.split("\t")[1]) - int(row[1])) for line, row in zip(printed, rows, strict=True)
    ]
    assert len(gaps) == 200 and max(gaps) <= (engine in ("obsidian", "alexandria"))
    serialize(net, "a.pt", "--arch", arch)
    serialize("a.pt", "b.bin")
    assert hashlib.sha256((tmp_path / "b.bin").read_bytes()).hexdigest() in recorded
    assert re.search(rf"{net.stat().st_size}  the end", nnue("info", "a.pt"))


def by_hand(net, fen):
    """The formula of the net in ten-buckets.toml, without its listed rows."""
    board, a = chess.Board(fen), {name: x.astype(np.int64) for name, x in net.arrays.items()}
    stack, sides, psqt = (len(board.piece_map()) - 1) // 8, [], []
    for colour in board.turn, not board.turn:
        flip = (0 if colour else 56) ^ (7 if board.king(colour) % 8 < 4 else 0)
        king = board.king(colour) ^ flip
        bucket = net.arch.pieces.king_map[4 * (king // 8) + king % 4]
        rows = [
            64 * min(10, 2 * piece.piece_type - 2 + (piece.color != colour)) + (square ^ flip)
            for square, piece in board.piece_map().items()
        ]
        low, high = np.split((a["ft_bias"][0] + a["ft"][bucket, rows].sum(0)).clip(0, 255), 2)
        sides.append(low * high >> 9)
        psqt.append(a["psqt"][bucket, rows, stack].sum())

    def dual(y, shift):
        return np.hstack([np.minimum(y * y >> 2 * shift + 7, 127), (y >> shift).clip(0, 127)])

    y = a["fc0"][stack] @ np.hstack(sides) + a["fc0_bias"][stack]
    z = a["fc1"][stack] @ dual(y, 7) + a["fc1_bias"][stack]
    out = a["fc2"][stack] @ np.hstack([dual(y, 7), dual(z, 6)]) + a["fc2_bias"][stack]
    return int(int((out[0] + y[30] - y[31]) * 9600 / 16384) / 16) + int(
        int((psqt[0] - psqt[1]) / 2) / 16
    )


def test_a_file_gives_sf19_four_stacks_and_ten_king_buckets(tmp_path):
    arch = f"{DATA}/ten-buckets.toml"
    losses = {}
    for backend in "cpu", "reference":
        output = train(SAMPLE, "--arch", arch, "--l1", 32, *SHORT, "--backend", backend)
        losses[backend] = [float(x) for x in re.findall(r": val_loss ([\d.]+)", output)]
    assert (
        losses["cpu"] == pytest.approx(losses["reference"], rel=0.01)
        and losses["cpu"][1] < losses["cpu"][0]
    )
    net = read_net(last("logs", "last.nnue"))  # which says by itself what it is
    assert (net.arch.stacks.count, net.arch.pieces.groups) == (4, 10)
    assert str(DATA).encode() not in last("logs", "last.nnue").read_bytes()[:5000]

    loaded = nnue_forge.load(last("logs", "last.nnue"))
    for name in "listed", "listed_psqt":
        loaded.module.weights[name].data.zero_()
    assert loaded.evaluate(FENS[:200]) == [by_hand(net, fen) for fen in FENS[:200]]


def test_a_run_keeps_its_description_when_the_file_changes(tmp_path):
    (tmp_path / "my.toml").write_text('\ufeffbase = "Single"\r\nwidth = 32\r\n')
    train(SAMPLE, "--arch", "my.toml", *SHORT)
    (tmp_path / "my.toml").write_text('base = "single"\nwidth = 48\n')
    assert "32 -> 1" in train("--resume-from-checkpoint", last("logs"), "--max-epochs", 3)
    again = "--resume-from-checkpoint", last("logs"), "--arch", "my.toml"
    assert "--resume-from-model" in refusal(train, *again)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("widht = 64", "'widht' is no key; did you mean 'width'"),
        ("width = 100", "not a multiple of 16"),
        ("width = 'wide'", "'width': 'wide' has to be a valid integer"),
        ("[head]\nactivation = 'relu'", "'head.activation'.*'crelu', 'screlu' or 'pairwise'"),
        ("[head.fc0]\nzzz = 1", "'head.fc0.zzz' is no key; the keys are neurons"),
        ("[pieces]\nking_map = [0, 1]", "'pieces'.*needs 64 entries, not 2"),
        ("[pieces]\nbase = 'Half'", "'pieces.base'.*HalfKP"),
        ("[stacks]\nkey = ['band']\ntable = [0, 2]", "'stacks'.*each of the 8 keys"),
        ("[file]\norder = ['oib']", "'file.order.1'.*'boi'"),
        ("[listed]\nsets = ['Threats']", "Full_Threats_19"),
        ("head = 3", "'head'"),
        ("width = ", "line 2"),
    ],
)
def test_a_mistake_gets_one_line_with_the_file_and_the_key(tmp_path, text, words):
    (tmp_path / "my.toml").write_text(f'base = "single"\n{text}\n')
    assert re.search(f"^error: my.toml: .*{words}", refusal(nnue, "info", "--arch", "my.toml"))


def test_a_raw_net_of_another_size_is_told_the_size(tmp_path):
    (tmp_path / "a.bin").write_bytes(bytes(1000))
    assert "1,000 bytes, but a net of single has 197,440" in refusal(
        nnue, "info", "a.bin", "--arch", "single"
    )
    assert "--arch" in refusal(nnue, "info", "a.bin")


def test_bullets_float_weights_are_read_with_their_factoriser(tmp_path):
    """Its arrays are [input][output], and its rows have all own pieces before the enemy's."""
    rng = np.random.default_rng(0)
    shapes = {"l0b": 16, "l0f": (768, 16), "l0w": (14, 768, 16), "l1b": 8, "l1w": (32, 8)}
    arrays = {name: rng.normal(0, 0.1, shape).astype("<f4") for name, shape in shapes.items()}
    with open("weights.bin", "wb") as out:
        for name, array in arrays.items():
            out.write(f"{name}\n".encode() + struct.pack("<Q", array.size) + array.tobytes())
    serialize("weights.bin", "a.bin", "--arch", f"{EXAMPLES}/renegade.toml,l1=16")
    parts = (
        (arrays["l0w"] + arrays["l0f"]) * 255,
        arrays["l0b"] * 255,
        arrays["l1w"].T * 64,
        arrays["l1b"] * 16320,
    )
    expected = b"".join(part.round().astype("<i2").tobytes() for part in parts)
    assert (tmp_path / "a.bin").read_bytes().rstrip(b"bullet") == expected.rstrip(b"bullet")
    assert "needs 12,288" in refusal(serialize, "weights.bin", "b.bin", "--arch", "single,l1=16")


@pytest.mark.parametrize(
    ("arch", "changes", "cause"),
    [
        ("single", {"fc0": 2.1}, "layer 'fc0' has the weight"),  # times 255, it leaves 16 bits
        ("single", {"ft": 5}, "would wrap round"),
        ("single,l1=256", {"ft_bias": 1, "fc0": 1.9}, "overflow 32 bits"),
        ("integer-stack,l1=16", {"fc1_bias": 1, "fc2": 1}, "layer 'fc2' sums to"),
    ],
)
def test_a_net_beyond_an_engines_limit_is_not_written(tmp_path, arch, changes, cause):
    model = fresh_model(named(arch), False)
    for name, value in changes.items():
        model.weights[name].data.fill_(value)
    with pytest.raises(InputError, match=cause):
        files.save(files.Stored(model, ""), tmp_path / "a.bin")


@pytest.mark.parametrize("arch", ["single,l1=32", "float-stack,l1=32", "integer-stack,l1=32"])
def test_the_tools_take_a_raw_net(tmp_path, arch):
    with torch.no_grad():
        files.save(files.Stored(rough_model(named(arch)), ""), tmp_path / "a.bin")
    given = "--arch", arch
    serialize(
        "a.bin",
        "b.bin",
        *given,
        "--ft-optimize",
        "--ft-optimize-data",
        SAMPLE,
        "--ft-optimize-count",
        1000,
    )
    values = nnue_forge.load("a.bin", arch).evaluate(FENS)
    assert nnue_forge.load("b.bin", arch).evaluate(FENS) == values
    nnue("plot", "a.bin", *given)
    nnue(
        "data",
        "rescore",
        DATA / "edge-cases.plain",
        "--net",
        "a.bin",
        *given,
        "-o",
        "a.plain",
        "--no-keep-unscored",
    )
    records = re.findall(r"fen (.*)\nmove .*\nscore (.*)", (tmp_path / "a.plain").read_text())
    fens, scores = zip(*records, strict=True)
    assert nnue_forge.load("a.bin", arch).evaluate(fens) == list(map(int, scores))
