"""nnue data info."""

import argparse
import json
import logging
from pathlib import Path
from typing import Any

from nnue_forge.cli.data.common import add_action, add_files
from nnue_forge.data_loader.filters import Filters
from nnue_forge.support.flags import add_flags, given
from nnue_forge.training.settings.loss import LossSettings

log = logging.getLogger("nnue")


def register(actions: Any) -> None:
    text = "describe data, and say what each filter would drop"
    parser = add_action(actions, "info", text, run)
    add_files(parser)
    parser.add_argument("--all", action="store_true", help="read large data too, and not a sample")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw it, as .png, .svg or .pdf")
    add_flags(parser, Filters)
    add_flags(parser, LossSettings, {"out_offset", "out_scaling"})


def run(arguments: argparse.Namespace) -> None:
    from nnue_forge.data_loader.files import expand_all
    from nnue_forge.datatools.curve import Curve, fit
    from nnue_forge.datatools.output import check_target
    from nnue_forge.datatools.statistics import gather_statistics
    from nnue_forge.datatools.summary import as_text, summarise

    filters = Filters(**given(arguments, Filters))
    loss = LossSettings(**given(arguments, LossSettings))
    if arguments.plot:
        from nnue_forge.plot import data as picture
        from nnue_forge.plot.file import image_format

        image_format(arguments.plot)
        check_target(arguments.plot, expand_all(arguments.files))
    statistics = gather_statistics(arguments.files, filters, arguments.all)
    if note := filters.note_on_bulletformat(statistics.bulletformat_paths):
        log.warning(note)
    fitted, assumed = fit(statistics.outcomes), Curve(loss.out_offset, loss.out_scaling)
    summary = summarise(statistics, fitted, assumed)
    print(json.dumps(summary) if arguments.json else as_text(summary), flush=True)
    if arguments.plot:
        picture.draw(statistics, summary, fitted, assumed, arguments.plot)
        log.info(f"Drew {arguments.plot}")
