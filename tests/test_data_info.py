import json
import re
from collections import Counter
from xml.etree import ElementTree

import chess
import numpy as np
import pytest
import torch
from data_helpers import as_bulletformat, as_viriformat, played
from helpers import SAMPLE, nnue, plain_text, refusal

from nnue_forge.data_loader.dataset import DataSet
from nnue_forge.data_loader.filters import Filters
from nnue_forge.datatools import statistics
from nnue_forge.datatools.convert import convert
from nnue_forge.datatools.curve import Curve, fit
from nnue_forge.training.loss import Loss
from nnue_forge.training.settings.loss import LossSettings

GAMES = list(played(seed=6, games=25))


def info(*arguments):
    lines = nnue("data", "info", *arguments, "--json").splitlines()
    return json.loads(next(line for line in lines if line.startswith("{")))


def test_counts_are_those_of_python_chess(tmp_path):
    records = [record for game in GAMES for record in game.records()]
    (tmp_path / "a.plain").write_text(plain_text(records) * 10)  # games cross between chunks
    flags = "--early-fen-skipping", 12, "--random-fen-skipping", 3, "--simple-eval-skipping", 1
    found = info(tmp_path / "a.plain", *flags)
    assert (found["positions"], found["games"]) == (10 * len(records), 10 * len(GAMES))

    boards = [chess.Board(record[0]) for record in records]
    pieces = Counter(str(board.occupied.bit_count()) for board in boards)
    assert found["pieces"]["histogram"] == {n: 10 * count for n, count in pieces.items()}
    scores, plies, results = np.array([record[2:] for record in records]).T
    for name, values in ("score", scores), ("ply", plies):
        assert found[name]["mean"] == pytest.approx(values.mean())
        for share, value in found[name]["percentiles"].items():
            assert value == np.percentile(values, int(share), method="inverted_cdf")
    assert found["result"]["win"] == pytest.approx(np.mean(results == 1))

    def lead(board):
        values = dict(zip("PNBRQK", (208, 781, 825, 1276, 2538, 0), strict=True))
        return sum(values.get(c, 0) - values.get(c.swapcase(), 0) for c in str(board))

    dropped = found["dropped"]
    assert dropped["early_fen_skipping"] == pytest.approx(np.mean(plies <= 12))
    assert dropped["random_fen_skipping"] == pytest.approx(0.75)
    assert dropped["simple_eval_skipping"] == pytest.approx(np.mean([not lead(b) for b in boards]))


def test_counts_are_those_of_the_shared_files_description(shared):
    found = info(shared / "small.binpack")
    counts = {name: round(share * 434921) for name, share in found["dropped"].items()}
    assert found["positions"] == 434921 and found["score"]["percentiles"]["100"] == 26624
    assert (counts["unscored_skipping"], counts["smart_fen_skipping"]) == (10200, 100627)


@pytest.mark.parametrize("name", Filters().in_use())
def test_each_filter_alone_drops_what_it_does_in_training(name):
    off = dict.fromkeys(Filters().in_use(), False) | {"soft_early_fen_skipping": 0}
    alone = Filters(**off | {name: getattr(Filters(), name) or True})
    counted = statistics.gather_statistics([str(SAMPLE)], alone)
    kept = DataSet.open([str(SAMPLE)]).calibrate(alone).kept_share
    assert counted.dropped == {name: pytest.approx(280000 * (1 - kept), abs=3)}
    assert counted.kept == pytest.approx(280000 * kept, abs=3)


@pytest.mark.parametrize("suffix", [".binpack", ".bin", ".plain", ".vf", ".bf"])
def test_a_stated_sample_stands_for_the_whole(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(statistics, "READ_WHOLE_UP_TO", 0)
    monkeypatch.setattr(statistics, "SAMPLED_CHUNKS", 12)
    path = tmp_path / f"a{suffix}"
    if encode := {".vf": as_viriformat, ".bf": as_bulletformat}.get(suffix):
        piece = b"".join(map(encode, GAMES))
    else:
        nnue("data", "head", SAMPLE, "--positions", 3000, "-o", path)
        piece = path.read_bytes()
    path.write_bytes(piece * (3_000_000 // len(piece)))
    sampled, whole = info(path), info(path, "--all")
    assert sampled["sampled_bytes"] and not whole["sampled_bytes"]
    assert sampled["positions"] == pytest.approx(whole["positions"], rel=0.02)
    assert sampled["kept"] == pytest.approx(whole["kept"], rel=0.05)


def test_a_sample_weighs_files_by_their_size_and_needs_no_index(tmp_path, monkeypatch):
    monkeypatch.setattr(statistics, "READ_WHOLE_UP_TO", 0)
    monkeypatch.setattr(statistics, "open_file", None)
    convert(SAMPLE, tmp_path / "a.bin")
    (tmp_path / "b.binpack").write_bytes(SAMPLE.read_bytes() * 4)
    text = nnue("data", "info", tmp_path)
    assert "64 chunks" in text and "--all" in text
    positions = int(re.search(r"Positions: about ([\d,]+)", text)[1].replace(",", ""))
    assert positions == pytest.approx(5 * 280000, rel=0.06)


def test_the_curve_is_that_of_the_loss():
    settings, scores = LossSettings(), torch.linspace(-3000, 3000, 61)
    loss = Loss(settings, torch.device("cpu"))
    expected = (loss._balance(scores, loss.data_curve).numpy() + 1) / 2
    curve = Curve(**info(SAMPLE)["loss_curve"])
    assert curve.points(scores.numpy()) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("offset", "scaling"), [(270, 380), (300, 90), (900, 400), (60, 40)])
def test_the_fit_finds_the_curve_that_results_were_drawn_from(offset, scaling):
    rng, scores = np.random.default_rng(0), np.arange(-4096, 4097)
    win, loss = (1 / (1 + np.exp((offset - x) / scaling)) for x in (scores, -scores))
    chances = np.stack([loss, (1 - win - loss).clip(0), win], axis=1)
    outcomes = rng.multinomial((3000 * np.exp(-abs(scores) / 600)).astype(int), chances)
    fitted = fit(outcomes.astype(float))
    assert fitted.points(scores) == pytest.approx((1 + win - loss) / 2, abs=0.006)
    assert fit(outcomes * [0.0, 1, 0]) is None


def test_the_picture_shows_both_curves_and_takes_names_as_text(tmp_path):
    import matplotlib

    source = tmp_path / "$x^$ <b>&.binpack"
    source.write_bytes(SAMPLE.read_bytes())
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        fitted = info(source, "--plot", tmp_path / "a.SVG", "--out-scaling", 444)["fitted_curve"]
    text = " ".join(ElementTree.parse(tmp_path / "a.SVG").getroot().itertext())
    assert source.name in text and "the loss: offset 270, scaling 444" in text
    assert f"scaling {fitted['scaling']:.0f}" in text
    assert "has to end in .png" in refusal(nnue, "data", "info", source, "--plot", "a.txt")


def test_one_unscored_position_can_be_drawn(tmp_path):
    (tmp_path / "a.plain").write_text(plain_text([(chess.STARTING_FEN, "e2e4", 32002, 0, 0)]))
    text = nnue("data", "info", tmp_path / "a.plain", "--plot", tmp_path / "a.png")
    assert "100.00% unscored" in text and "keep 0.00%" in text
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_search_tree_samples_count_as_kept(tmp_path):
    (tmp_path / "a.plain").write_text(plain_text([(chess.STARTING_FEN, "e2e4", 900, 9999, 0)] * 50))
    assert "about 50 positions a pass" in nnue("data", "info", tmp_path / "a.plain")
