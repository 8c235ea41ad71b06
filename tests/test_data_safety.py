"""No data is replaced, left lying about or left out without a word."""

import json
import os
import shutil
import subprocess
import sys
import time

import pytest
import torch
from helpers import DATA, SAMPLE, nnue, refusal, serialize

from nnue_forge.data_loader.files import expand
from nnue_forge.datatools.output import writing_data
from nnue_forge.support import atomic
from nnue_forge.support.errors import InputError

RECORD = "fen 4k3/8/8/8/8/8/4P3/4K3 w - - 0 1\nmove e2e3\nscore 9\nply 60\nresult 0\ne\n"

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")


@pytest.mark.parametrize(
    "command",
    [
        "convert a.plain",
        "convert a.pgn",
        "head a.plain -o",
        "shuffle a.plain -o",
        "interleave a.plain -o",
        "filter many.plain -o",
    ],
)
def test_data_is_replaced_only_by_force(tmp_path, command):
    (tmp_path / "a.plain").write_text(RECORD)
    (tmp_path / "many.plain").write_text(RECORD * 5000)
    (tmp_path / "a.pgn").write_text("1. e4 {+0.30/9} 1-0")
    (target := tmp_path / "b.binpack").write_bytes(b"days of work")
    assert "--force" in refusal(nnue, "data", *command.split(), target)
    assert target.read_bytes() == b"days of work"
    nnue("data", *command.split(), target, "--force")
    assert target.read_bytes().startswith(b"BINP")


def test_the_slower_of_two_writers_does_not_replace_the_others_data(tmp_path):
    target = tmp_path / "a.bin"
    slower, faster = (writing_data(target, force=False) for _ in range(2))
    with pytest.raises(InputError, match="--force"), slower, faster as file:
        file.write(b"first")
    assert target.read_bytes() == b"first" and os.listdir() == ["a.bin"]


def test_the_next_writer_clears_up_after_a_killed_one_but_not_after_a_living_one(tmp_path):
    script = """if True:
        from pathlib import Path
        from nnue_forge.support.atomic import scratch, writing
        with writing(Path("a.bin")), scratch(Path("a.bin")) as folder:
            folder.mkdir()
            (folder / "pile").touch()
            print(flush=True)
            input()"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as writer:
        writer.stdout.readline()
        unfinished = set(os.listdir())
        with atomic.writing(tmp_path / "b"):
            pass
        assert unfinished and set(os.listdir()) == unfinished | {"b"}
        writer.kill()
    with atomic.writing(tmp_path / "b"):
        pass
    assert os.listdir() == ["b"]


def test_leftovers_of_an_unknown_writer_go_after_a_day(tmp_path, monkeypatch):
    for name in ".a.0123abcd.partial", ".b.0123abcd.partial", ".b.0123abcd.lock.partial", ".c":
        (tmp_path / name).write_text("another machine")
    atomic.remove_abandoned(tmp_path)
    assert len(os.listdir()) == 4
    later = time.time() + 25 * 3600
    monkeypatch.setattr(time, "time", lambda: later)
    atomic.remove_abandoned(tmp_path)
    assert os.listdir() == [".c"]


def test_folders_follow_links_once(tmp_path):
    for folder in "run [1]", "disk":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "a.plain").write_text(RECORD)
    (tmp_path / "run [1]" / "more").symlink_to("../disk")
    (tmp_path / "run [1]" / "twice").symlink_to("../disk")
    (tmp_path / "disk" / "back").symlink_to("../run [1]")
    assert list(map(str, expand("run [1]"))) == ["run [1]/a.plain", "run [1]/more/a.plain"]
    assert list(map(str, expand("run [[]1]/*.plain"))) == ["run [1]/a.plain"]
    (tmp_path / "run [1]" / "unmounted").symlink_to("../gone")
    assert "unmounted: this link leads nowhere" in refusal(nnue, "data", "check", "run [1]")


@pytest.mark.parametrize(
    "name", ["b.binpack.zst", "b.BIN.GZ", "b.tar.xz", "b.vf.part", "b.binpack.001", "b.txt.bz2"]
)
def test_a_folder_does_not_omit_what_looks_like_data(tmp_path, name):
    (tmp_path / "a.plain").write_text(RECORD)
    (tmp_path / name).write_bytes(SAMPLE.read_bytes()[:99] if "001" in name else b"packed")
    for where in ".", "*":
        for action in "check", "info":
            assert f"{name}: this looks like data" in refusal(nnue, "data", action, where)


def test_notes_and_unpacked_archives_do_not_stop_a_folder(tmp_path):
    (tmp_path / "a.plain").write_text(RECORD)
    (tmp_path / "b.txt").write_text("4k3/8/8/8/8/8/4P3/4K3 w - - 0 1 | 9 | 1.0")
    for name in "a.plain.zst", "a.plain.sha256", "README.txt", "book.epd.zip", "games.pgn":
        (tmp_path / name).write_text("something else")
    note, report = nnue("data", "check", ".", "--json").splitlines()
    assert [row["file"] for row in json.loads(report)] == ["a.plain", "b.txt"]
    assert "PGN files are not read" in note


@pytest.mark.parametrize(
    ("command", "arguments", "name"),
    [
        (nnue, "data rescore data.bin --net net.bin -o", "net.bin"),
        (nnue, "data generate --positions 9 --net net.bin -o", "net.bin"),
        (nnue, "data generate --positions 9 --net net.bin --book data.bin -o", "data.bin"),
        (nnue, "data generate --positions 9 --net net.bin --book d*.bin -o", "data.bin"),
        (serialize, "--ft-optimize-data data.bin --ft-optimize net.bin", "data.bin"),
    ],
)
def test_force_does_not_replace_an_input(tmp_path, command, arguments, name):
    shutil.copyfile(DATA / "cases" / "large-biases.bin", "net.bin")
    nnue("data", "head", SAMPLE, "--positions", 50, "-o", "data.bin")
    original = (tmp_path / name).read_bytes()
    flags = "--force", "--arch", DATA / "cases" / "large-biases.toml"
    message = refusal(command, *arguments.split(), tmp_path / name, *flags)
    assert "the target is the source" in message and (tmp_path / name).read_bytes() == original


def test_serialize_replaces_only_an_earlier_export(small_run, tmp_path):
    source, raw_net = small_run / "last.ckpt", DATA / "cases" / "large-biases.bin"
    torch.save({"weight": torch.ones(3)}, "tensors.pt")
    serialize(raw_net, "other.pt", "--arch", raw_net.with_suffix(".toml"))
    shutil.copyfile(source, "run.pt")
    for name in "tensors.pt", "other.pt", "run.pt":
        original = (tmp_path / name).read_bytes()
        assert "--force" in refusal(serialize, source, name)
        assert (tmp_path / name).read_bytes() == original
    serialize(source, "tensors.pt", "--force")
    serialize(small_run / "last.nnue", "tensors.pt", "--description", "second export")
    assert torch.load("tensors.pt")["description"] == "second export"


def test_run_files_are_not_hard_links(small_run):
    link_counts = {path.name: path.stat().st_nlink for path in small_run.iterdir()}
    assert {"best.nnue", "last.nnue"} <= link_counts.keys() and set(link_counts.values()) == {1}
    assert (small_run / "best.nnue").read_bytes() == (small_run / "last.nnue").read_bytes()
