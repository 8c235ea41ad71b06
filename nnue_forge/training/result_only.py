"""Training and measuring loss on data that has game results and no scores."""

from dataclasses import replace

from nnue_forge import native
from nnue_forge.data_loader.dataset import DataSet
from nnue_forge.features.batch import SAMPLE
from nnue_forge.support.errors import InputError
from nnue_forge.training.settings import Settings

SAMPLED_CHUNK_COUNT = 16


def resolve_result_only_filters(data: DataSet, settings: Settings) -> Settings:
    """Return `settings` with filters that keep `data` if it has no scores.

    Raises InputError if a file has no scores and the loss uses them.
    """
    sources = [str(file.path) for file in data.files if not file.format.has_scores]
    if not sources and _is_entirely_unscored(data):  # converted from such a file
        sources = [data.describe()]
        settings = replace(settings, unscored_skipping=False)
    if sources and _loss_uses_scores(settings):
        raise InputError(
            f"{sources[0]}: it has results and no scores, so it requires --wdl 1 (--lambda 0),"
            " with no other setting that makes the loss depend on scores"
        )
    return settings


def _is_entirely_unscored(data: DataSet) -> bool:
    for chunk in data.distinct_chunks()[:SAMPLED_CHUNK_COUNT]:
        reader, span = data.files[chunk["file"]].reader, (chunk["offset"], chunk["length"])
        try:
            scores = native.all_samples(reader, (int(span[0]), int(span[1]))).view(SAMPLE)["score"]
        except InputError:  # calibration reports corrupt chunks
            return False
        if not len(scores) or (scores != native.NO_SCORE).any():
            return False
    return True


def _loss_uses_scores(settings: Settings) -> bool:
    ramp = settings.start_lambda, settings.end_lambda
    lambdas = [settings.lambda_] if None in ramp else ramp
    variations = (
        settings.lambda_cycle_delta,
        settings.jitter_lambda_batch,
        settings.jitter_lambda_sample,
    )
    return any((*lambdas, *variations, settings.w1, settings.value_focus_min < 1))
