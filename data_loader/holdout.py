"""Splits the data into training and validation, so that nothing validates that is trained on.

Two things keep them apart. A hash of a game's moves decides whether it is held out
(cpp/loader/holdout.h). And training skips the validation positions themselves, wherever they turn
up, which covers copies that are cut, filtered or shuffled by position. Only whole games validate:
a position without its game has near-duplicates in training, whichever way it is selected.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from nnue_forge import native
from nnue_forge.data_loader.dataset import CALIBRATION_CHUNKS, DataSet
from nnue_forge.data_loader.filters import EVERYTHING, Filters
from nnue_forge.data_loader.game_survey import GameSurvey
from nnue_forge.data_loader.holdout_history import HELD_OUT_FRACTIONS, HoldoutHistory
from nnue_forge.data_loader.validation import calibrate_for_validation
from nnue_forge.native import Selection, Side
from nnue_forge.support.errors import InputError

# Validation positions are listed before the first step, so the work for that is limited.
MOST_LISTED_POSITIONS = 24_000_000
MOST_SCANNED_POSITIONS = 100_000_000
MOST_SCANNED_CHUNKS = 1024
MOST_SET_WORDS = 1 << 23  # 64 MiB; a full list then costs training 1 position in 1000

# The held-out fraction grows until it reaches the targets. Below the minimums nothing validates.
# Positions are counted after the filters.
TARGET_GAME_COUNT, TARGET_POSITION_COUNT = 100, 4000
MIN_GAME_COUNT, MIN_POSITION_COUNT = 16, 500

NO_GAME_ORDER = "the order of the records does not show their games, so none can be held out"
TOO_FEW_GAMES = "there are too few games to hold enough out"
ALREADY_TRAINED = "too few games are left that this run has not trained on"


@dataclass(frozen=True)
class Split:
    training: DataSet
    validation: DataSet | None
    held_out: bool  # the validation data is cut from the training files
    history: HoldoutHistory  # including the training on this split
    no_validation_reason: str = ""  # set if a hold-out was required and is not possible
    game_record_fraction: float = 1.0  # of the validation chunks' records, those in whole games


def split(
    training: Sequence[str],
    validation: Sequence[str],
    validate: bool = True,
    by_order: bool = False,
    filters: Filters = EVERYTHING,
    history: HoldoutHistory | None = None,
) -> Split:
    """`by_order` says that no flag named the validation data: it is the second of two paths."""
    data, history = DataSet.open(training), history or HoldoutHistory()
    if validation:
        apart = DataSet.open(validation)
        rest, rest_share = _without(data, apart, history.legacy_rule)
        # Of large data the sizes are estimates, and a copy must not count as larger.
        if by_order and apart.positions > data.positions * (1.25 if rest_share < 0.5 else 1):
            first, second = training[0], validation[0]
            raise InputError(
                f"{second}: the second of two paths is validation data, but it is larger than the"
                f" first; to train on both, add `--data-weights {_megabytes(data)}"
                f" {_megabytes(apart)}`; to validate on it, write `{first} --validation-data"
                f" {second}`"
            )
        if rest_share > 0.01:  # else it is the training data once more
            return Split(rest, apart if validate else None, False, history.add_fully_trained(data))
    if not validate:
        return Split(data, None, False, history.add_fully_trained(data))
    return _hold_out(data, filters, history)


def _megabytes(data: DataSet) -> str:
    return f"{data.chunks['length'].sum() / 1e6:.3g}"


def _first_chunks(data: DataSet, positions: int) -> NDArray[np.void]:
    """About so many positions, in the chunks that validation reads first."""
    wanted = math.ceil(positions * len(data.chunks) / data.positions)
    return data.distinct_chunks()[: min(wanted, MOST_SCANNED_CHUNKS)]


def _empty_set(positions: float) -> native.PositionSet:
    return native.PositionSet(min(math.ceil(positions) + 4096, MOST_SET_WORDS))


def _list_copied_games(data: DataSet, listed: native.PositionSet, legacy_rule: bool) -> None:
    """Extend `listed` to the whole of its games, if all of `data` is within the scan limit."""
    is_scannable = len(_first_chunks(data, MOST_SCANNED_POSITIONS)) == len(data.distinct_chunks())
    if is_scannable and not legacy_rule:
        data.add_copied_games(listed)


def _without(data: DataSet, validation: DataSet, legacy_rule: bool) -> tuple[DataSet, float]:
    """The data less what is in `validation`, and about what share of it that leaves."""
    copies = np.isin(data.chunks["fingerprint"], validation.chunks["fingerprint"])
    if copies.all():
        return data, 0
    listed = _empty_set(validation.positions)
    validation.count(_first_chunks(validation, MOST_LISTED_POSITIONS), into=listed)
    others = data.with_chunks(data.chunks[~copies])
    _list_copied_games(others, listed, legacy_rule)
    rest = others.select(Selection(Side.all, excluded=listed))
    sample = others.distinct_chunks()[:CALIBRATION_CHUNKS]
    return rest, rest.count(sample) / max(others.count(sample), 1)


def _choose_fraction(
    surveys: Sequence[GameSurvey], kept_fraction: float, max_fraction: float
) -> float | None:
    """Return the smallest fraction that meets the targets, or else the largest that is allowed.

    The result is None if that misses the minimums. The filters keep `kept_fraction` of positions.
    """
    if not surveys:
        return None
    games = np.concatenate([survey.games for survey in surveys])
    games = games[np.unique(games["key"], return_index=True)[1]]
    chosen = None
    for fraction in (f for f in HELD_OUT_FRACTIONS if f <= max_fraction):
        record_counts = games["record_count"][games["key"] < fraction * 2.0**64]
        game_count, position_count = len(record_counts), kept_fraction * record_counts.sum()
        if game_count >= TARGET_GAME_COUNT and position_count >= TARGET_POSITION_COUNT:
            return fraction
        if game_count >= MIN_GAME_COUNT and position_count >= MIN_POSITION_COUNT:
            chosen = fraction
    return chosen


def _select_splits(
    data: DataSet, scanned: NDArray[np.void], fraction: float, legacy_rule: bool
) -> tuple[DataSet, DataSet]:
    """Return the training set, which skips the held-out positions of `scanned`, and the games."""
    games = data.select(Selection(Side.held_out_games, None, fraction, legacy_rule))
    listed = _empty_set(2 * fraction * min(data.positions, MOST_SCANNED_POSITIONS))
    games.count(scanned, into=listed, tree_samples=not legacy_rule)
    _list_copied_games(data, listed, legacy_rule)
    return data.select(Selection(Side.training, listed, fraction, legacy_rule)), games


def _hold_out(data: DataSet, filters: Filters, history: HoldoutHistory) -> Split:
    legacy_rule, eligible_files = history.legacy_rule, history.get_eligible_files(data)
    scanned = _first_chunks(data, MOST_SCANNED_POSITIONS)
    surveys = data.survey_games(scanned, legacy_rule)
    ordered = [survey for survey in surveys if survey.preserves_games]
    usable = [survey for survey in ordered if eligible_files[survey.chunk["file"]]]
    kept_fraction = calibrate_for_validation(data, filters).kept_share
    fraction = _choose_fraction(usable, kept_fraction, history.max_fraction)

    # A run of version 0.4.0 continues its training stream, even if its hold-out cannot validate.
    training_fraction = history.max_fraction if legacy_rule and eligible_files.any() else fraction
    if not ordered and not legacy_rule and data.positions >= MIN_POSITION_COUNT:
        reason = NO_GAME_ORDER
    else:
        reason = TOO_FEW_GAMES if history == HoldoutHistory() else ALREADY_TRAINED
    without_holdout = Split(data, None, True, history.add_fully_trained(data), reason)
    if not training_fraction:
        return without_holdout
    training, games = _select_splits(data, scanned, training_fraction, legacy_rule)
    if not training.count(scanned[:4]):  # the only games are held out
        return without_holdout
    history = replace(history, max_fraction=training_fraction)
    if not fraction:
        return Split(training, None, True, history, reason)

    # Records without a game may be copies from held-out games, and an unscanned chunk may be out
    # of order. Where either is likely, only the games that were surveyed and listed are safe.
    record_count = sum(survey.record_count for survey in surveys)
    game_record_count = sum(survey.game_record_count for survey in usable)
    unordered = [s.chunk["fingerprint"] for s in surveys if not s.preserves_games]
    if game_record_count > 0.9 * record_count:
        is_ordered = ~np.isin(data.chunks["fingerprint"], np.array(unordered, np.uint64))
        chunks = data.chunks[is_ordered & eligible_files[data.chunks["file"]]]
    else:
        chunks = np.array([survey.chunk for survey in usable])
    in_games = game_record_count / sum(survey.record_count for survey in usable)
    return Split(training, games.with_chunks(chunks), True, history, game_record_fraction=in_games)
