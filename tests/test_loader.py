import struct
from collections import Counter
from dataclasses import replace
from itertools import islice, pairwise

import numpy as np
import pytest
from helpers import NO_FILTERS, SAMPLE, field, plain_text

from nnue_forge.data_loader import files
from nnue_forge.data_loader.batches import batches
from nnue_forge.data_loader.dataset import DataSet
from nnue_forge.data_loader.filters import Filters
from nnue_forge.data_loader.pool import plan_pool
from nnue_forge.data_loader.stream import BatchStream, chunk_order
from nnue_forge.data_loader.validation import StreamedValidation, calibrate_for_validation, collect
from nnue_forge.datatools.convert import convert
from nnue_forge.datatools.statistics import gather_statistics
from nnue_forge.features.sets import HALFKA_V2_HM
from nnue_forge.support.cores import usable_cores
from nnue_forge.support.errors import InputError

GAMES = 400  # in each chunk of `labelled`


def open_stream(data, filters, size=1000, seed=0, workers=2, weights=(), **options):
    calibration = data.calibrate(filters)
    return BatchStream(
        data, calibration, chunk_order(data, calibration, seed, weights), size, workers, **options
    )


def scores(stream, size, batches=1):
    return np.concatenate([field(next(stream), size, "score").astype(int) for _ in range(batches)])


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    """A folder of two files, of 45 and 15 chunks. Every score is the number of its game."""
    folder = tmp_path_factory.mktemp("labelled")
    scratch = tmp_path_factory.mktemp("scratch")
    fens = ["4k3/8/8/8/8/8/8/R3K3 w - -", "4k3/8/8/8/8/8/R7/4K3 b - -"]
    for chunk in range(60):
        records = [
            (fens[ply], ["a1a2", "e8e7"][ply], GAMES * chunk + game, 50 + ply, 0)
            for game in range(GAMES)
            for ply in range(2)
        ]
        (scratch / "a.plain").write_text(plain_text(records))
        convert(scratch / "a.plain", scratch / "a.binpack")
        with (folder / ("a.binpack" if chunk < 45 else "b.binpack")).open("ab") as out:
            out.write((scratch / "a.binpack").read_bytes())
    return folder


@pytest.mark.parametrize(
    ("filters", "share", "before_piece_counts"),
    [
        (Filters(), 0.0757, 0.4185),
        (Filters(random_fen_skipping=3), 0.0190, 0.1046),
        (Filters(early_fen_skipping=12, simple_eval_skipping=200), 0.0516, 0.2498),
        (Filters(False, False, early_fen_skipping=0, soft_early_fen_skipping=0), 0.0924, 0.8593),
        (Filters(False, False, soft_early_fen_skipping=0), *[1 - 10200 / 434921] * 2),
        (Filters(**NO_FILTERS, placeholder_skipping=True), *[1 - 47091 / 434921] * 2),
    ],
)
def test_filters_keep_what_nnue_pytorch_keeps(shared, filters, share, before_piece_counts):
    data = DataSet.open([str(shared / "small.binpack")])
    others = data.calibrate(replace(filters, piece_count_skipping=False))
    assert others.kept_share == pytest.approx(before_piece_counts, rel=0.003)
    # It fits the piece counts to the last 20,000 positions, and we fit them to a fixed sample.
    filters = filters.as_on_large_data()
    calibration = data.calibrate(filters)
    expected = calibration.kept_share
    assert expected == pytest.approx(share, rel=0.05)
    stream = open_stream(data, filters, 20000)
    scores(stream, 20000, 5)
    assert 100000 / stream.read == pytest.approx(expected * calibration.pool.boost, rel=0.015)


def test_piece_counts_are_evened_out_by_default_only_in_large_data(shared, tmp_path, monkeypatch):
    def share(path, **flags):
        return DataSet.open([path]).calibrate(Filters(**flags)).kept_share

    selfplay = shared / "selfplay.binpack"
    assert share(selfplay) == share(selfplay, piece_count_skipping=False)
    assert share(selfplay, piece_count_skipping=True) < share(selfplay) / 3
    assert share(selfplay, pc_y4=0.5) < share(selfplay) / 3

    monkeypatch.setattr("nnue_forge.data_loader.filters.PIECE_COUNT_SKIPPING_FROM", 400_000)
    leela, joined = shared / "small.binpack", tmp_path / "joined.binpack"
    joined.write_bytes(leela.read_bytes() * 3)
    assert share(leela) == pytest.approx(0.4185, rel=0.003)
    assert share(joined) == pytest.approx(0.0757, rel=0.05)
    assert share(joined, random_fen_skipping=3) == pytest.approx(0.0190, rel=0.05)
    assert share(joined, piece_count_skipping=False) == pytest.approx(0.4185, rel=0.003)
    statistics = gather_statistics([str(joined)], Filters())
    assert statistics.kept / statistics.results.sum() == pytest.approx(share(joined))


@pytest.mark.parametrize(("skipping", "accept"), [(0, 0.12), (3, 0.12), (3, 1.0), (3, 0.0)])
def test_search_tree_samples_bypass_the_filters_and_have_no_result(tmp_path, skipping, accept):
    quiet, check = "4k3/8/8/8/8/8/8/R3K3 w - -", "4k3/8/8/8/8/8/8/r2RK2r w - -"
    records = [(quiet, "a1a2", 1, 50, 0), (check, "d1a1", 2, 9999, 1)]
    records += [(quiet, "a1a2", 32002, 9999, 0)]
    (tmp_path / "a.plain").write_text(plain_text(records * 1000))
    data = DataSet.open([tmp_path])
    filters = Filters(
        wld_fen_skipping=False, random_fen_skipping=skipping, tree_sample_accept=accept
    )
    counts = np.bincount(scores(open_stream(data, filters, 50000), 50000), minlength=3)
    assert len(counts) == 3
    assert counts[2] / counts[1] == pytest.approx(accept * (skipping + 1), rel=0.05)
    samples = np.concatenate(data.sift(data.chunks, data.calibrate(filters).filter, 10**6))
    assert (samples["result"] == np.where(samples["score"] == 2, -3, 0)).all()


@pytest.mark.parametrize("skipping", [3, 10])
def test_random_skipping_costs_no_decoding_and_mixes_games_as_well(labelled, monkeypatch, skipping):
    monkeypatch.setattr("nnue_forge.data_loader.pool.WANTED_POSITIONS", 2000)
    monkeypatch.setattr("nnue_forge.data_loader.pool.LARGE_BATCH", 500)
    data = DataSet.open([labelled])
    calibration = data.calibrate(Filters(**NO_FILTERS, random_fen_skipping=skipping))

    def measure(calibration):
        stream = BatchStream(data, calibration, chunk_order(data, calibration, 0), 500, 1)
        meetings = sum(500 - len(set(scores(stream, 500))) for _ in range(1000))
        return meetings, stream.read

    meetings, read = measure(calibration)
    literal_meetings, literal_read = measure(replace(calibration, pool_filter=calibration.filter))
    assert read == pytest.approx(500 * 1000)
    assert literal_read == pytest.approx(read * (skipping + 1), rel=0.02)
    assert 0 < meetings < 1.05 * literal_meetings  # equal, but for noise


def test_the_pool_is_bounded():
    for kept in 1, 1000, 60_000, 500_000:
        for skipping in 0, 3, 10, 1000:
            pool = plan_pool(kept / (skipping + 1), skipping)
            assert 1 <= pool.boost <= skipping + 1
            assert pool.chunks * pool.boost * kept / (skipping + 1) < 8.4e6


def test_batches_of_the_python_interface_stay_valid():
    def first(count, data, **options):
        taken = islice(batches(data, "sf17-small", 100, **options), count)
        return [(batch, batch["score"].tolist()) for batch in taken]

    taken = first(30, SAMPLE, seed=1, early_fen_skipping=5)
    assert all(batch["score"].tolist() == then for batch, then in taken)
    assert first(1, [str(SAMPLE)], seed=1, early_fen_skipping=5)[0][1] == taken[0][1]
    assert first(1, SAMPLE, seed=2, early_fen_skipping=5)[0][1] != taken[0][1]
    with pytest.raises(InputError, match=r"random.fen.skipping"):
        batches(SAMPLE, random_fen_skipping=-1)


def test_the_filters_curves():
    wanted = Filters().wanted_piece_counts()
    assert wanted[[4, 12, 20, 28]] == pytest.approx([0.1875, 0.725, 1.053125, 0.890625])
    assert wanted.sum() == pytest.approx(23.0015625)
    assert Filters().keep_by_ply()[[0, 6, 8, 18, 19, 20]] == pytest.approx(
        [0.1, 0.15, 0.2, 0.75, 0.875, 1]
    )


def test_the_curves_follow_their_flags():
    filters = Filters(
        soft_early_fen_skipping=30,
        ply_x1=2.0,
        ply_y1=0.0,
        ply_x2=4.0,
        ply_y2=0.5,
        pc_y0=-1.0,
        pc_y4=2.0,
    )
    assert filters.keep_by_ply()[[0, 2, 3, 24, 30]] == pytest.approx([0, 0, 0.25, 0.875, 1])
    assert filters.wanted_piece_counts()[[2, 8, 32]] == pytest.approx([0, 0.4, 2])


def test_the_stream_depends_on_the_seed_and_not_on_the_workers(labelled):
    data = DataSet.open([str(labelled), str(SAMPLE)])

    def batches(**options):
        stream = open_stream(data, Filters(), 3001, **options)
        return [next(stream).tobytes() for _ in range(40)]

    assert batches(workers=1) == batches(workers=2) == batches(workers=7)
    assert not set(batches(seed=1)) & set(batches(seed=2))


def test_a_cursor_continues_the_stream(labelled):
    data, filters = DataSet.open([str(labelled)]), Filters(**NO_FILTERS)
    stream = open_stream(data, filters, 12000)  # some batches end where a block does
    history = [(next(stream).tobytes(), stream.cursor) for _ in range(12)]
    for (_, cursor), (following, _) in pairwise(history):
        assert (
            next(open_stream(data, filters, 12000, workers=3, cursor=cursor)).tobytes() == following
        )


@pytest.mark.parametrize("skipping", [0, 9, 299])
def test_a_batch_draws_on_thousands_of_games_from_many_chunks(labelled, skipping):
    filters = Filters(**NO_FILTERS, random_fen_skipping=skipping, piece_count_skipping=False)
    stream = open_stream(DataSet.open([str(labelled)]), filters, 4096)
    for _ in range(3):
        games = np.unique(scores(stream, 4096))
        assert len(games) > 3500 and len(np.unique(games // GAMES)) == 60


def test_a_pass_has_every_position_once(labelled):
    stream = open_stream(DataSet.open([str(labelled)]), Filters(**NO_FILTERS), 4800)
    for _ in range(2):
        assert (np.bincount(scores(stream, 4800, 10)) == np.full(60 * GAMES, 2)).all()


def test_every_pass_draws_afresh_so_that_all_is_seen(labelled):
    filters = Filters(**NO_FILTERS, random_fen_skipping=639, piece_count_skipping=False)  # 1 in 10
    stream = open_stream(DataSet.open([str(labelled)]), filters, 4800)  # about one pass each
    first, second = set(scores(stream, 4800)), set(scores(stream, 4800))
    assert len(first & second) < 0.3 * len(first)
    assert len(set(scores(stream, 4800, 80))) == 60 * GAMES


def test_passes_start_elsewhere_and_ranks_share_no_chunk(labelled):
    data = DataSet.open([str(labelled)])
    calibration = data.calibrate(Filters())
    ranks = [chunk_order(data, calibration, 3, rank=rank, ranks=4) for rank in range(4)]
    passes = [[chunk for order in ranks for chunk in order.block(block)] for block in range(10)]
    assert all(len(chunks) == len(set(chunks)) == 60 for chunks in passes)
    assert len({chunks[0] for chunks in passes}) >= 7


@pytest.mark.parametrize(
    ("weights", "share"), [((), 0.25), ((1.0, 3.0), 0.75), ((99.0, 1.0), 0.01)]
)
def test_files_are_mixed_by_size_or_by_weight(labelled, weights, share):
    data = DataSet.open([str(labelled / "a.binpack"), str(labelled / "b.binpack")])
    stream = open_stream(data, Filters(**NO_FILTERS), 50000, weights=weights)
    assert (scores(stream, 50000, 20) >= 45 * GAMES).mean() == pytest.approx(share, rel=0.08)


@pytest.mark.parametrize(
    ("names", "weights", "expected_fraction"),
    [
        ("a b b b", (), 0.5),  # a has three times the size of b
        ("a a b", (), 1 / 7),
        ("a b link", (), 0.4),
        (". b", (), 0.4),
        ("a b b", (2.0, 1.0, 5.0), 0.75),
        ("b .", (1.0, 1.0), 0.5),
    ],
)
def test_a_repeated_path_is_a_weight(labelled, tmp_path, names, weights, expected_fraction):
    paths = {"a": labelled / "a.binpack", "b": labelled / "b.binpack", ".": labelled}
    paths["link"] = tmp_path / "link.binpack"
    paths["link"].symlink_to(paths["b"])
    data = DataSet.open([paths[name] for name in names.split()])
    stream = open_stream(data, Filters(**NO_FILTERS), 50000, weights=weights)
    in_b = scores(stream, 50000, 10) >= 45 * GAMES
    assert in_b.mean() == pytest.approx(expected_fraction, rel=0.05)


def test_streamed_validation_ignores_repeated_paths(labelled):
    data = DataSet.open([labelled, labelled / "b.binpack"])
    calibration = calibrate_for_validation(data, Filters(**NO_FILTERS))
    validation = StreamedValidation(data, calibration, 10**6, 4800, HALFKA_V2_HM)
    seen = np.concatenate([batch["score"].int() for batch in validation])
    assert Counter(np.bincount(seen)) == {2: 60 * GAMES}


@pytest.mark.parametrize("suffix", [".bin", ".plain"])
def test_other_formats_give_the_same_positions(labelled, tmp_path, suffix):
    convert(labelled / "a.binpack", tmp_path / f"a{suffix}")
    data = DataSet.open([str(tmp_path)])
    assert len(data.chunks) > 1
    seen = scores(open_stream(data, Filters(**NO_FILTERS), 3600), 3600, 10)
    assert Counter(np.bincount(seen)) == {2: 45 * GAMES}


def test_filters_that_keep_nothing_end_in_a_message(labelled):
    data = DataSet.open([str(labelled)])
    with pytest.raises(InputError, match="keep next to nothing"):
        data.calibrate(Filters(early_fen_skipping=100))
    calibration = data.calibrate(Filters())
    barren = replace(calibration, pool_filter=Filters().native(np.zeros(33)))
    with pytest.raises(InputError, match="kept no position"):
        next(BatchStream(data, barren, chunk_order(data, calibration, 0), 10, 2))


def test_validation_has_the_same_positions_every_time_and_none_twice():
    data = DataSet.open([str(SAMPLE)])
    first, second = (
        collect(data, calibrate_for_validation(data, Filters(**NO_FILTERS)), 10**6) for _ in "12"
    )
    assert first.tobytes() == second.tobytes() and 270_000 < len(first) < 280_000
    assert len({(s["boards"].tobytes(), s["black"]) for s in first}) == len(first)


def test_a_file_over_4_gib_and_its_cached_index(labelled, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    path = tmp_path / "large.binpack"
    with path.open("wb") as out:  # sparse
        for _ in range(45):
            out.write(b"BINP" + struct.pack("<I", 10**8))
            out.seek(10**8, 1)
        out.write((labelled / "b.binpack").read_bytes())
    for _ in range(2):
        data = DataSet.open([str(path)])
        data = data.with_chunks(data.chunks[45:])
        assert data.chunks["offset"].min() > 2**32
        assert (
            len(set(scores(open_stream(data, Filters(**NO_FILTERS), 12000), 12000))) == 15 * GAMES
        )
        assert len(list((tmp_path / "cache").rglob("*.npz"))) == 1
    with path.open("ab") as out:
        out.write(b"BINP")
    with pytest.raises(InputError, match="truncated"):
        files.open_file(path)


@pytest.mark.parametrize(
    "quota",
    [
        {"job/cpu.max": "50000 100000"},
        {"cpu/cpu.cfs_quota_us": "100000", "cpu/cpu.cfs_period_us": "100000"},
    ],
)
def test_a_containers_quota_limits_the_cores(tmp_path, quota):
    contents = {f"sys/fs/cgroup/{name}": text for name, text in quota.items()}
    contents |= {"proc/self/cgroup": "0::/job/step\n", "sys/fs/cgroup/cpu.max": "max 100000"}
    for name, text in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert usable_cores(tmp_path) == 1
