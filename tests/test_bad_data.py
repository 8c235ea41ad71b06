"""Bad data gets one line with the file and the cause."""

import os
import random
import struct

import pytest
from helpers import SAMPLE, SMALL_RUN, nnue, refusal, train

from nnue_forge.backends.cpu import CpuBackend
from nnue_forge.datatools.convert import convert
from nnue_forge.training import backend_choice

GOOD = SAMPLE.read_bytes()
PIECES = struct.pack("<Q", 1 << 4 | 1 << 12 | 1 << 60) + bytes([0x05, 0x0D]) + bytes(14)
BULLET = (PIECES + struct.pack("<hBBB3x", 30, 2, 4, 4)) * 5
VIRIFORMAT = (
    PIECES + struct.pack("<BBHhBx", 64, 0, 1, 0, 2) + struct.pack("<Hh", 12 | 20 << 6, 9) + bytes(4)
)

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")


def damaged(chunk, seed):
    at = random.Random(seed).randrange(1000, len(chunk) - 2000)
    return chunk[:at] + b"\xff" * 1000 + chunk[at + 1000 :]


BAD_DATA = {
    "missing.binpack": (None, "no such file"),
    "empty.binpack": (b"", "empty"),
    "cut.binpack": (GOOD + GOOD[:5000], f"byte {len(GOOD)}: truncated"),
    "cut.bin": (bytes(50), "byte 40: truncated"),
    "cut.plain": (b"fen 8/8/8/4k3/8/8/4K3/8 w - - 0 1\nmove e2", "line 1 (byte 0): truncated"),
    "padded.binpack": (GOOD + bytes(64), f"byte {len(GOOD)}: damaged"),
    "damaged.binpack": (damaged(GOOD, 0)[:-1] + b"?", ": byte "),
    "absurd.binpack": (b"BINP\xff\xff\xff\xff" + bytes(99), "byte 0: a chunk claims 4294967295"),
    "zeros.bin": (bytes(400), "byte 0: both kings"),
    "packed.binpack": (b"\x28\xb5\x2f\xfd" + bytes(99), "zstd"),
    "packed.binpack.zst": (b"\x28\xb5\x2f\xfd" + bytes(99), "zstd"),
    "page.binpack": (b"\n<!DOCTYPE html><html>", "HTML"),
    "page.plain": (b"<html>", "HTML"),
    "prose.plain": (b"nothing here\n", "no positions"),
    "wide.plain": ("fen 8/8".encode("utf-16"), "UTF-8"),
    "cut.vf": (VIRIFORMAT + VIRIFORMAT[:-4], "byte 40: truncated"),
    "wrong.vf": (VIRIFORMAT[:32] + b"\x0c\x0f" + VIRIFORMAT[34:], "byte 32: a game has an impos"),
    "cut.bullet": (BULLET[:-1], "byte 128: truncated"),
    "wrong.bullet": (BULLET + bytes(32), "byte 160: a position does not have one king"),
    "prose.data": (b"a table of something else, which is no chess" * 32, "byte 0: this is text"),
    "renamed.bin": (GOOD, "this is a .binpack"),
    "games.txt": (b"1. e4", "has to end in"),
    "games.epd": (b"1. e4", "has to end in"),
    "wrong.txt": (b"4k3/8/8/8/8/8/8/4K3 w - - | 0.25 | 1.0", "line 1: '0.25' is not"),
    "cut.marlin": (VIRIFORMAT[:32] * 3 + bytes(5), "byte 96: truncated"),
}


@pytest.mark.parametrize("name", BAD_DATA)
def test_bad_data(tmp_path, name):
    content, cause = BAD_DATA[name]
    if content is not None:
        (tmp_path / name).write_bytes(content)
    messages = [
        refusal(train, name, *SMALL_RUN, "--max-epochs", 1),
        refusal(train, SAMPLE, name, *SMALL_RUN, "--max-epochs", 1),
        refusal(nnue, "data", "convert", name, "out.bin"),
        refusal(nnue, "data", "check", name),
        refusal(nnue, "data", "info", name),
        refusal(nnue, "data", "head", name, "--positions", 10**6, "-o", "out.binpack"),
        refusal(nnue, "data", "filter", name, "-o", "out.bin"),
    ]
    if name != "prose.plain":  # which adds nothing to the other file
        messages += [
            refusal(nnue, "data", action, SAMPLE, name, "-o", "out.binpack")
            for action in ("shuffle", "interleave")
        ]
    assert all(name in message and cause.lower() in message.lower() for message in messages), (
        messages
    )
    assert {path.name for path in tmp_path.iterdir()} <= {name}


def test_files_that_cannot_be_read(tmp_path):
    os.mkfifo("pipe.binpack")
    assert "not a regular file" in refusal(train, "pipe.binpack", *SMALL_RUN)
    (tmp_path / "folder").mkdir()
    assert "no .binpack" in refusal(train, "folder", *SMALL_RUN)
    (tmp_path / "folder" / "loop.binpack").symlink_to("loop.binpack")
    assert "loop.binpack: Too many levels" in refusal(train, "folder", *SMALL_RUN)


@pytest.fixture(scope="module")
def chunks(tmp_path_factory):
    """A hundred different small chunks."""
    folder = tmp_path_factory.mktemp("chunks")
    convert(SAMPLE, folder / "all.bin")
    records, result = (folder / "all.bin").read_bytes(), []
    for start in range(0, 100 * 80000, 80000):
        (folder / "a.bin").write_bytes(records[start : start + 80000])
        convert(folder / "a.bin", folder / "a.binpack", force=True)
        result.append((folder / "a.binpack").read_bytes())
    return result


def test_a_rare_damaged_chunk_is_skipped_and_reported_once(chunks, tmp_path):
    data = tmp_path / "a.binpack"
    data.write_bytes(b"".join(damaged(c, i) if i in (7, 70) else c for i, c in enumerate(chunks)))
    output = train(data, *SMALL_RUN, "--max-epochs", 8)
    assert output.count("this chunk is skipped") == 2 and "Finished" in output
    assert "2 damaged chunks were skipped" in output
    assert "a.binpack: byte" in refusal(nnue, "data", "filter", data, "-o", "out.bin")
    with pytest.raises(SystemExit) as check:
        nnue("data", "check", data, SAMPLE)
    assert check.value.printed.count("a.binpack: byte") == 2
    assert "OK, 280,000 positions" in check.value.printed


def test_common_damage_ends_a_run_that_is_then_saved(chunks, tmp_path, monkeypatch):
    data = tmp_path / "a.binpack"
    data.write_bytes(b"".join(chunks))

    class Rots(CpuBackend):
        steps = 0

        def step(self, batch, adam):
            super().step(batch, adam)
            self.steps += 1
            if self.steps == 5:  # the self-check takes fewer
                with data.open("r+b") as file:
                    file.write(
                        b"".join(damaged(c, i) if i % 2 else c for i, c in enumerate(chunks))
                    )

    monkeypatch.setattr(backend_choice, "CpuBackend", Rots)
    flags = "--epoch-size", 10**7, "--piece-count-skipping", "--batch-size", 8192
    assert "chunks are damaged" in refusal(train, data, *SMALL_RUN, *flags)
    assert list(tmp_path.rglob("last.ckpt"))
