"""Only whole games validate, in sufficient number. Each record's score is its game's index."""

import functools
import hashlib
import re

import numpy as np
import pytest
from helpers import NO_FILTERS, SAMPLE, SMALL_RUN, last, train
from test_holdout import EVERYTHING, games, read_labeled_records, samples, save

from nnue_forge.data_loader.holdout import split
from nnue_forge.data_loader.holdout_history import HoldoutHistory
from nnue_forge.data_loader.stream import BatchStream, chunk_order
from nnue_forge.datatools.convert import convert
from nnue_forge.datatools.shuffle import shuffle
from nnue_forge.training.data import StageData
from nnue_forge.training.settings import Settings

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")

LEGACY_HISTORY = HoldoutHistory(0.01, legacy_rule=True)


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    return read_labeled_records(tmp_path_factory.mktemp("records"))


@pytest.fixture(scope="module")
def game_records(records):
    return records[records["score"] <= 600]


def drop_records(game_records, kept_fraction, seed=0):
    return game_records[np.random.default_rng(seed).random(len(game_records)) < kept_fraction]


def write_text(game_records, path, counters):
    """Write bullet's text with `counters` in place of each FEN's two move counters."""
    save(game_records, plain := path.with_suffix(".plain"))
    lines = []
    for fen, score, result in re.findall(
        r"fen (.*) \d+ \d+\n.*\nscore (.*)\n.*\nresult (.*)", plain.read_text()
    ):
        sign = 1 if " w " in fen else -1
        lines.append(f"{fen}{counters} | {sign * int(score)} | {(sign * int(result) + 1) / 2}\n")
    path.write_text("".join(lines))
    return str(path)


def describe_validation(*paths, **settings):
    return StageData(Settings(data=tuple(map(str, paths)), **settings)).summary()["Validation"]


@pytest.mark.parametrize("kept_fraction", [1, 0.45, 0.12])
@pytest.mark.parametrize("form", [".bullet", ".marlin", ".vf", ".binpack", "no plies", " 0 1", ""])
def test_games_are_recovered_from_record_order(game_records, tmp_path, form, kept_fraction):
    kept = drop_records(game_records, kept_fraction, seed=len(form))
    if form == "no plies":
        save(kept, source := tmp_path / "a.bullet")
        convert(source, path := tmp_path / "b.binpack")
    elif form.startswith("."):
        path = save(kept, tmp_path / f"a{form}")
    else:
        path = write_text(kept, tmp_path / "a.txt", counters=form)
    parts = split([str(path)], [])
    trained, validated = games(parts.training), games(parts.validation)
    assert not trained & validated
    assert len(validated) > 70 and len(trained) > 420


def test_ply_9999_is_part_of_a_game_only_in_text_without_moves(game_records, tmp_path):
    save(drop_records(game_records, 0.3), plain := tmp_path / "a.plain")
    lines = []
    for board, stm, score in re.findall(r"fen (\S+) (.) .*\n.*\nscore (.*)", plain.read_text()):
        if stm == "w":  # ply 9999 is Black's move 5000
            board = "/".join(reversed(board.swapcase().split("/")))
        lines.append(f"{board} b - - 0 5000 | {-int(score)} | 0.5\n")
    (text := tmp_path / "a.txt").write_text("".join(lines))
    parts = split([str(text)], [])
    validated = games(parts.validation)
    assert len(validated) > 70 and not validated & games(parts.training)

    convert(text, tree_samples := tmp_path / "a.binpack")
    assert "does not show their games" in split([str(tree_samples)], []).no_validation_reason


def interleave_halves(game_records, rng, first_fraction):
    """Merge two sequences of games record by record, each in its own order."""
    boundary = int(first_fraction * len(game_records))
    slots = rng.permutation(len(game_records))
    merged = np.empty_like(game_records)
    merged[np.concatenate([np.sort(slots[:boundary]), np.sort(slots[boundary:])])] = game_records
    return merged


REORDERINGS = {
    "shuffled": lambda game_records, rng: rng.permutation(game_records),
    "reversed": lambda game_records, rng: game_records[::-1],
    "sorted": lambda game_records, rng: np.sort(game_records, order="board"),
    "interleaved evenly": functools.partial(interleave_halves, first_fraction=0.5),
    "interleaved unevenly": functools.partial(interleave_halves, first_fraction=0.95),
}


@pytest.mark.parametrize("suffix", [".bullet", ".binpack"])
@pytest.mark.parametrize("order", REORDERINGS)
def test_data_without_game_order_does_not_validate(game_records, tmp_path, order, suffix):
    path = save(REORDERINGS[order](game_records, np.random.default_rng(1)), tmp_path / f"a{suffix}")
    parts = split([path], [])
    assert parts.validation is None and "does not show their games" in parts.no_validation_reason
    assert len(samples(parts.training)) == len(game_records)


def test_a_run_on_shuffled_positions_has_no_val_loss_and_no_best_net(game_records, tmp_path):
    source = save(game_records, tmp_path / "a.binpack")
    shuffle([source], tmp_path / "b.binpack", seed=0, memory=10**8, apart=True)
    output = train("b.binpack", "b.binpack", *SMALL_RUN, "--epoch-size", 1024, "--max-epochs", 1)
    assert "Validation: none, since the order of the records does not show their games" in output
    assert not re.search(r"val_loss \d", output)
    assert last("logs", "last.nnue").exists() and not last("logs", "best.nnue").exists()


def test_a_filtered_copy_does_not_validate_on_games_that_the_original_trains(
    game_records, tmp_path
):
    original = save(game_records, tmp_path / "a.binpack")
    kept = drop_records(game_records, 0.45)
    copy = save(kept, tmp_path / "b.bullet")
    head = save(kept[kept["score"] <= 100], tmp_path / "head.bullet")
    for parts in split([original, copy], []), split([original], [head]):
        trained, validated = games(parts.training), games(parts.validation)
        assert not trained & validated
        assert len(validated) >= 100 and len(trained) > 450


@pytest.mark.parametrize(("game_count", "fraction"), [(180, 0.2), (1300, 0.1), (2287, 0.05)])
def test_the_held_out_fraction_fits_the_data_and_the_count_is_printed(
    records, tmp_path, game_count, fraction
):
    path = save(records[records["score"] <= game_count], tmp_path / "a.binpack")
    validation = split([path], []).validation
    assert len(games(validation)) == pytest.approx(fraction * game_count, rel=0.3)
    distinct = {(sample["boards"].tobytes(), sample["black"]) for sample in samples(validation)}
    suffix = f"positions of games held out from training ({fraction:.0%} of the games)"
    assert describe_validation(path, **NO_FILTERS) == f"{len(distinct):,} {suffix}"
    assert describe_validation(path, validation_size=300, **NO_FILTERS) == f"300 {suffix}"


def test_the_count_of_a_large_validation_set_is_estimated(monkeypatch):
    exact = int(describe_validation(SAMPLE).split()[0].replace(",", ""))
    monkeypatch.setattr("nnue_forge.training.data.MAX_EAGER_CHUNKS", 0)
    qualifier, estimate, *_ = describe_validation(SAMPLE).split()
    assert qualifier == "about" and int(estimate.replace(",", "")) == pytest.approx(exact, rel=0.2)


def test_selfplay_validates_on_all_three_results(shared):
    data = StageData(Settings(data=(str(shared / "selfplay.binpack"),)))
    assert int(data.summary()["Validation"].split()[0].replace(",", "")) > 1000
    assert set(samples(data.split.validation)["result"].tolist()) == {-1, 0, 1}


def test_too_few_games_do_not_validate(records, tmp_path):
    path = save(few := records[records["score"] <= 40], tmp_path / "a.binpack")
    assert describe_validation(path).startswith("none, since there are too few games")
    assert len(samples(split([path], []).training)) == len(few)


@pytest.mark.parametrize("seed", range(3))
def test_no_sequence_of_splits_validates_on_a_trained_game(records, tmp_path, seed):
    rng = np.random.default_rng(seed)
    bounds = [0, 150, 400, 900, 2287]
    indices = np.digitize(records["score"], bounds, right=True)
    paths = [save(records[indices == i], tmp_path / f"{i}.binpack") for i in range(1, len(bounds))]
    history, trained, validated_count = None, set(), 0
    for stage in range(5):
        chosen = rng.choice(paths, rng.integers(1, 4), replace=False).tolist()
        validate = stage != 2
        parts = split(chosen, [], validate, history=history)
        history = parts.history
        resumed = split(chosen, [], validate, history=history)
        assert samples(resumed.training).tobytes() == samples(parts.training).tobytes()
        trained |= games(parts.training)
        if parts.validation:
            validated_count += 1
            assert not trained & games(parts.validation)
    assert validated_count


def compute_stream_digest(data):
    calibration = data.calibrate(EVERYTHING)
    stream = BatchStream(data, calibration, chunk_order(data, calibration, 1), 4096, 1)
    scores = stream.next_batch()["score"].int().numpy()
    return hashlib.sha256(scores.tobytes()).hexdigest()[:16]


# The digests were recorded with version 0.4.0.
@pytest.mark.parametrize(
    ("suffix", "expected_digest", "validates"),
    [
        (".binpack", "6dd28bdd69cb58b3", True),
        (".bullet", "4cb24e77e0ad84ce", False),
        (".vf", "1ad8405980bc7440", False),
    ],
)
def test_a_run_of_version_0_4_0_keeps_its_stream(
    records, tmp_path, suffix, expected_digest, validates
):
    path = save(records if validates else drop_records(records, 0.8), tmp_path / f"a{suffix}")
    parts = split([path], [], history=LEGACY_HISTORY)
    assert compute_stream_digest(parts.training) == expected_digest
    assert parts.history == LEGACY_HISTORY and bool(parts.validation) == validates
    if validates:
        assert not games(parts.training) & games(parts.validation)
