"""The curves of nnue plot."""

import csv
import re
import shutil
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest
from helpers import SAMPLE, SMALL_RUN, last, nnue, refusal, train
from matplotlib.image import imread

from nnue_forge.match.results import Heading, Results
from nnue_forge.match.rules import Game, Pair
from nnue_forge.plot.curves import curves
from nnue_forge.training.history import losses_in


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def copy(small_run):
    def copy(root):
        folder = Path(root, "lightning_logs", "version_0")
        return shutil.copytree(small_run.parent, folder, ignore=lambda *_: ["checkpoints"])

    return copy


def points(axes):
    lines = [line for line in axes.lines if line.get_transform() == axes.transData]
    return [line.get_xydata().tolist() for line in lines]


def logged(folder):
    with (folder / "metrics.csv").open() as file:
        return [float(row["val_loss"]) for row in csv.DictReader(file) if row["val_loss"]]


def labels(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def test_a_run_is_drawn_from_any_of_its_folders(small_run):
    expected = [[10240 * (i + 1), loss] for i, loss in enumerate(logged(small_run.parent))]
    for path in small_run, *small_run.parents[:3]:
        assert points(curves([path]).axes[1]) == [expected]
    assert nnue("plot", small_run) == "Wrote plot.png\n"
    assert imread("plot.png").std() > 0.05


def test_stages_and_resumed_folders_make_one_curve():
    stages = (
        "[[stage]]\nmax_epochs = 1\nbatch_size = 512\n[[stage]]\nmax_epochs = 3\nbatch_size = 256"
    )
    Path("recipe.toml").write_text(stages)
    flags = "--arch", "sf17-small", "--epoch-size", 1024, "--validation-size", 512, "--seed", 1
    flags += "--network-save-period", 1, "--save-top-k", -1, "--default-root-dir", "run"
    train(SAMPLE, *flags, "--accelerator", "cpu", "--config", "recipe.toml")
    first = last("run").parents[1]
    train("--resume-from-checkpoint", first / "checkpoints/epoch=0-step=6.ckpt", "--lr", 1e-5)
    second = last("run").parents[1]
    a, b = logged(first)[:3], logged(second)  # a stage is validated before its first step too
    assert b != logged(first)[3:]
    expected = [[[1024, a[0]]], [[1024, a[1]], [2048, a[2]], [3072, b[0]], [4096, b[1]]]]
    assert points(curves([second]).axes[1]) == expected
    assert labels(curves([Path("run")])) == ["run/version_0", "run/version_1"]  # both went on

    for path in first.glob("checkpoints/epoch=[12]*"):  # as if it had been killed
        path.unlink()
    assert points(curves([Path("run")]).axes[1]) == expected
    shutil.rmtree(first)
    assert points(curves([Path("run")]).axes[1]) == [expected[1][2:]]


def test_a_second_run_with_the_same_seed_is_a_curve_of_its_own(copy, small_run):
    copy("run")
    train(SAMPLE, *SMALL_RUN, "--max-epochs", 1, "--default-root-dir", "run")
    assert list(map(len, points(curves([Path("run")]).axes[1]))) == [3, 1]
    (older := Path("run/lightning_logs/version_0/checkpoints")).mkdir()
    shutil.copy(small_run / "last.ckpt", older)
    train("--resume-from-checkpoint", older / "last.ckpt", "--max-epochs", 4)
    assert list(map(len, points(curves([Path("run")]).axes[1]))) == [1, 4]


def test_seeds_are_drawn_as_their_mean_and_range(copy):
    for root, seed, factor in ("a/s11", 11, 1), ("a/s12", 12, 3), ("b/s1", 13, 5):
        folder = copy(root)
        recipe = re.sub(r"(?m)^seed = .*", f"seed = {seed}", (folder / "settings.toml").read_text())
        recipe = recipe.replace("lambda = 1.0", "lambda = 0.5") if root == "b/s1" else recipe
        (folder / "settings.toml").write_text(recipe)
        rows = [f"{n},{10 * n},{factor * n}\n" for n in range(1, 4 if seed == 11 else 3)]
        (folder / "metrics.csv").write_text("epoch,step,val_loss\n" + "".join(rows))
    figure = curves([Path("a"), Path("b")])
    assert labels(figure) == ["a/s{11,12}, mean of 2 seeds", "b/s1"]
    assert points(figure.axes[1])[2] == [[10240, 2], [20480, 4]]
    (band,) = figure.axes[1].collections
    assert set(band.get_paths()[0].vertices[:, 1]) == {1, 3, 2, 6}
    assert labels(curves([Path("a")], group_seeds=False)) == ["s11", "s12"]


def test_names_stay_text(copy):
    names = ["_$\\frac{$ <b>&", "two\nlines 网"]
    for name in names:
        copy(name)
    nnue("plot", *names, "-o", "a.SVG")
    ElementTree.parse("a.SVG")
    text = Path("a.SVG").read_text("utf-8")
    assert "frac{" in text and "<b>" not in text and "two\\nlines" in text


def test_only_elo_from_the_same_conditions_shares_a_picture(copy):
    heading = Heading({"limit": 1}, "net", "Elo against $x", "last.nnue", step=10)
    for root, limit in ("a", 1), ("b", 1), ("c", 2):
        results = Results(copy(root) / "matches", replace(heading, conditions={"limit": limit}))
        results.add(Pair("start", (Game(2, "", "normal", "x"), Game(1, "", "normal", "y"))))
    assert "warning: c: its Elo is left out" in nnue("plot", "a", "b", "c")
    drawn = points(curves([Path(root) for root in "abc"]).axes[2])
    assert drawn == [[[10240, pytest.approx(190.85, abs=0.01)]]] * 2  # a score of 75%


def test_a_log_reads_the_same_from_a_spreadsheet_or_cut_short(copy):
    path = copy("run") / "metrics.csv"
    clean, text = points(curves([Path("run")]).axes[1]), path.read_text()
    path.write_bytes((text.upper().replace("\n", "\r\n\r\n") + "3,4").encode("utf-8-sig"))
    assert points(curves([Path("run")]).axes[1]) == clean


def test_bad_input_gets_one_line(copy):
    folder = copy("run")
    assert "nowhere: no such file or folder" in refusal(nnue, "plot", "nowhere")
    Path("empty").mkdir()
    assert "empty: not a run's folder" in refusal(nnue, "plot", "empty")
    assert "a.ckpt: a picture's name" in refusal(nnue, "plot", "run", "-o", "a.ckpt")
    assert "no/a.png: cannot write" in refusal(nnue, "plot", "run", "-o", "no/a.png")
    for text, message in {
        "epoch,step\n": "run: the run has logged no loss yet",
        "a;b\n1;2\n": "metrics.csv: line 1: the columns epoch and step are missing",
        "epoch,step,val_loss\n0,1,x\n": "metrics.csv: line 2: ",
    }.items():
        (folder / "metrics.csv").write_text(text)
        assert message in refusal(nnue, "plot", "run")
    assert not list(Path().glob("*.*"))


def replace_setting(directory, name, value):
    path = directory / "settings.toml"
    path.write_text(re.sub(rf"(?m)^{name} = (\[[^]]*\]|.*)", f"{name} = {value}", path.read_text()))


def count_curves_by_title(figure):
    return {axes.get_title("left"): len(points(axes)) for axes in figure.axes}


@pytest.mark.parametrize(
    ("name", "default", "value"),
    [("pow_exp", 2.5, 2.6), ("lambda", 1.0, 0.5), ("early_fen_skipping", -1, 8)],
)
def test_losses_with_different_settings_get_separate_axes(copy, name, default, value):
    copy("a")
    replace_setting(copy("b"), name, value)
    replace_setting(copy("c"), "lr", 0.1)
    assert count_curves_by_title(curves([Path()])) == {
        f"Training loss with {name}={default}": 2,
        f"Training loss with {name}={value}": 1,
        f"Validation loss with {name}={default}": 2,
        f"Validation loss with {name}={value}": 1,
    }


def test_common_validation_data_shares_one_axis(copy):
    for root in "ab":
        replace_setting(copy(root), "data", f"['/data/{root}.bin', '/data/test.bin']")
    assert count_curves_by_title(curves([Path()])) == {
        "Training loss with data=a.bin": 1,
        "Training loss with data=b.bin": 1,
        "Validation loss": 2,
    }


def test_ramp_plots_deciding_loss_and_resumed_run_splits_at_changed_loss():
    flags = SAMPLE, *SMALL_RUN, "--epoch-size", 1024, "--validation-size", 512, "--max-epochs", 2
    train(*flags, "--start-lambda", 1, "--end-lambda", 0.5)
    losses = losses_in(last("logs").parents[1])["val_loss_final_lambda"]
    train("--resume-from-checkpoint", last("logs"), "--pow-exp", 2, "--max-epochs", 3)
    before, after = curves([Path("logs")]).axes[-2:]
    assert points(before) == [[[1024, losses[1]], [2048, losses[2]]]]
    assert after.get_title("left") == "Validation loss with pow_exp=2.0"
    assert points(after) == [[[3072, logged(last("logs").parents[1])[0]]]]
