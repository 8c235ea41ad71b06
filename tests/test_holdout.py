"""Nothing validates that is trained on. Games are told here by scores that number them."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import NO_FILTERS, SAMPLE, field, plain_text, random_games

from nnue_forge.data_loader.filters import Filters
from nnue_forge.data_loader.holdout import split
from nnue_forge.data_loader.stream import BatchStream, chunk_order
from nnue_forge.datatools.convert import convert
from nnue_forge.features.sets import HALFKA_V2_HM
from nnue_forge.support.errors import InputError
from nnue_forge.training.data import StageData
from nnue_forge.training.settings import Settings

BIN = np.dtype([("board", "V32"), ("score", "i2"), ("move", "u2"), ("ply", "u2"), ("rest", "V2")])
EVERYTHING = Filters(**NO_FILTERS)


def read_labeled_records(directory):
    """The bundled games, as records of a .bin. Every score is the number of its game."""
    convert(SAMPLE, path := directory / "a.bin")
    records = np.fromfile(path, BIN)
    step = np.diff(records["ply"].astype(int), prepend=10**6)
    records["score"] = np.cumsum(step <= 0)
    return records


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    return read_labeled_records(tmp_path_factory.mktemp("records"))


def save(records, path):
    scratch = path.with_name(".scratch.bin")
    records.tofile(scratch)
    convert(scratch, path)
    return str(path)


def reordered(records, seed):
    """The same games in another order."""
    ranks = np.random.default_rng(seed).permutation(records["score"].max() + 1)
    return records[np.argsort(ranks[records["score"]], kind="stable")]


def samples(data):
    return np.concatenate(data.sift(data.chunks, data.calibrate(EVERYTHING).filter, 10**7))


def games(data):
    return set(samples(data)["score"].tolist())


def positions(data):
    found = samples(data)
    boards = np.ascontiguousarray(found["boards"]).view("V32").ravel()
    return set(zip(boards.tolist(), found["black"].tolist(), strict=True))


@pytest.mark.parametrize("copy", ["none", "reordered", ".bin", "by position", "renamed"])
def test_a_copy_in_the_training_folder_does_not_leak(records, tmp_path, copy):
    original = save(records, tmp_path / "a.binpack")
    if copy == "reordered":
        save(reordered(records, 1), tmp_path / "b.binpack")
    elif copy == ".bin":  # its chunks end in the middle of games
        records.tofile(tmp_path / "b.bin")
    elif copy == "by position":
        np.random.default_rng(0).permutation(records).tofile(tmp_path / "b.bin")
    elif copy == "renamed":
        shutil.copy(original, tmp_path / "b.binpack")
    parts = split([str(tmp_path)], [])
    trained, validated = games(parts.training), games(parts.validation)
    assert not trained & validated
    assert len(validated) / records["score"].max() == pytest.approx(0.05, rel=0.2)
    assert len(trained) > 0.93 * records["score"].max()


def test_the_stream_leaves_out_what_validates(records, tmp_path):
    parts = split([save(records, tmp_path / "a.binpack")], [])
    calibration = parts.training.calibrate(EVERYTHING)
    stream = BatchStream(
        parts.training, calibration, chunk_order(parts.training, calibration, 0), 10**5, 1
    )
    assert not set(field(next(stream), 10**5, "score").tolist()) & games(parts.validation)


def test_no_game_goes_from_training_to_validation_when_files_are_added(records, tmp_path):
    pieces = records[np.random.default_rng(0).random(len(records)) < 0.8]  # with gaps
    save(pieces[pieces["score"] % 2 == 0], tmp_path / "a.binpack")
    before = split([str(tmp_path)], [])
    reordered(pieces, 2).tofile(tmp_path / "b.bin")
    after = split([str(tmp_path)], [])
    assert not games(before.training) & games(after.validation)
    assert games(before.validation) & games(after.validation)


def test_games_that_share_their_first_position_fall_on_both_sides(tmp_path):
    lines, number = [], 0
    for fen, move, _, ply, result in random_games(0, 200, longest=30):
        number += ply == 0
        lines.append((fen, move, number, ply, result))
    (tmp_path / "a.plain").write_text(plain_text(lines))
    parts = split([str(tmp_path)], [])
    assert 20 < len(games(parts.validation)) < 60 and len(games(parts.training)) > 140
    assert not games(parts.validation) & games(parts.training)


@pytest.mark.parametrize("suffix", [".binpack", ".plain"])
def test_the_head_of_the_training_file_is_not_trained_on(records, tmp_path, suffix):
    head = records[:20_000].copy()
    head["score"] += 1  # as if rescored
    whole = save(records, tmp_path / "a.binpack")
    parts = split([whole], [save(head, tmp_path / f"head{suffix}")], by_order=True)
    assert not parts.held_out and not positions(parts.training) & positions(parts.validation)
    assert len(samples(parts.training)) > 0.85 * len(records)


@pytest.mark.parametrize("name", ["a.binpack", "copy.binpack", "copy.bin"])
def test_the_same_data_twice_means_a_hold_out(records, tmp_path, name):
    first = save(records, tmp_path / "a.binpack")
    second = first if name == "a.binpack" else save(reordered(records, 3), tmp_path / name)
    parts = split([first], [second], by_order=True)
    assert parts.held_out and not games(parts.training) & games(parts.validation)


def test_a_repeated_path_changes_the_mix_and_not_the_split(records, tmp_path):
    first = save(records[records["score"] <= 300], tmp_path / "a.binpack")
    second = save(records[(records["score"] > 300) & (records["score"] <= 600)], tmp_path / "b.bin")
    once = StageData(Settings(data=(str(tmp_path),), **NO_FILTERS))
    repeated = StageData(Settings(data=(first, second, second, second), **NO_FILTERS))
    assert f"{first}, {second} x3 (" in repeated.summary()["Training"]
    assert repeated.identity != once.identity
    assert samples(repeated.split.validation).tobytes() == samples(once.split.validation).tobytes()

    training, calibration = repeated.split.training, repeated.calibration
    stream = BatchStream(training, calibration, chunk_order(training, calibration, 0), 10**5, 1)
    streamed = np.concatenate([field(next(stream), 10**5, "score").astype(int) for _ in range(10)])
    assert not set(streamed.tolist()) & games(repeated.split.validation)
    in_first, in_second = np.bincount(samples(training)["score"] > 300)
    expected = 3 * in_second / (in_first + 3 * in_second)
    assert (streamed > 300).mean() == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("path_count", [2, 3])
def test_repeating_the_only_path_changes_nothing(path_count):
    once, repeated = (StageData(Settings(data=(str(SAMPLE),) * n)) for n in (1, path_count))
    assert repeated.identity == once.identity and repeated.summary() == once.summary()


def test_a_larger_second_path_is_refused_and_an_unused_one_is_mentioned(records, tmp_path):
    small = save(records[:50_000], tmp_path / "small.bin")  # of more bytes, but fewer positions
    large = save(records[50_000:150_000], tmp_path / "large.binpack")
    with pytest.raises(InputError, match=r"--data-weights .* --validation-data .*large"):
        StageData(Settings(data=(small, large)))
    assert not StageData(Settings(data=(small,), validation_data=(large,))).split.held_out
    assert "unused" not in StageData(Settings(data=(large, small))).summary()["Validation"]
    unused = StageData(Settings(data=(large, small), validation_size=4900, **NO_FILTERS))
    assert "90% goes unused" in unused.summary()["Validation"]


def test_a_large_validation_set_streams_the_same_batches_each_time(records, tmp_path, monkeypatch):
    monkeypatch.setattr("nnue_forge.training.data.MOST_IN_MEMORY", 1000)
    training = save(records[:10_000], tmp_path / "a.binpack")
    records[200_000:].tofile(tmp_path / "b.bin")
    backend = SimpleNamespace(model=SimpleNamespace(arch=None), features_for=lambda _: HALFKA_V2_HM)

    def passes(size):
        paths = {"data": (training,), "validation_data": (str(tmp_path / "b.bin"),)}
        settings = Settings(**paths, batch_size=4096, validation_size=size, **NO_FILTERS)
        batches = StageData(settings).validation_batches(backend)
        assert not isinstance(batches, list)
        return [np.concatenate([batch["score"].int() for batch in list(batches)]) for _ in "12"]

    first, second = passes(268435456)
    available = np.bincount(records["score"][200_000:])
    assert (first == second).all() and 0 <= available.sum() - len(first) <= 4096
    assert (np.bincount(first, minlength=len(available)) <= available).all()
    assert len(passes(3 * 4096)[0]) == 3 * 4096
