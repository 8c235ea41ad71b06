"""Short runs of the sanitized builds in tests/native."""

import shutil
import subprocess
import sys

import pytest
from helpers import ROOT, SAMPLE

from nnue_forge.datatools.convert import convert

pytestmark = pytest.mark.xdist_group("sanitizers")


@pytest.fixture(scope="module")
def make(tmp_path_factory):
    out = tmp_path_factory.mktemp("native")

    def run(*targets):
        command = [
            "make",
            "-j2",
            "-f",
            "tests/native/Makefile",
            f"OUT={out}",
            f"PYTHON={sys.executable}",
        ]
        command += [target.format(out=out) for target in targets]
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, errors="replace")
        assert done.returncode == 0, done.stderr[-4000:]
        return out, done.stderr

    return run


@pytest.mark.parametrize("sanitizer", ["thread", "address"])
def test_the_loader_is_clean(make, tmp_path, sanitizer):
    out, _ = make("{out}/stress-thread", "{out}/stress-address")
    convert(SAMPLE, tmp_path / "all.bin")
    records, chunks = (tmp_path / "all.bin").read_bytes(), []
    for start in range(0, 1_400_000, 200_000):
        (tmp_path / "a.bin").write_bytes(records[start : start + 200_000])
        convert(tmp_path / "a.bin", tmp_path / "a.binpack", force=True)
        chunks.append((tmp_path / "a.binpack").read_bytes())
    chunks[2] = chunks[2][:-500] + b"\xff" * 500
    (tmp_path / "a.binpack").write_bytes(b"".join(chunks))
    # Older sanitizers cannot cope with the address randomisation of newer kernels.
    command = ["setarch", "-R", out / f"stress-{sanitizer}", tmp_path / "a.binpack"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "streams agree\n", "")


@pytest.mark.skipif(not shutil.which("clang++"), reason="needs clang++ for libFuzzer")
def test_the_decoders_survive_fuzzing(make):
    targets = "binpack", "bin", "plain", "viri", "bullet", "marlin", "leb128"
    targets += "bullet_text", "c_chess_csv", "result_epd", "evaluation_csv", "lichess_jsonl"
    _, log = make("SECONDS=2", *(f"fuzz-{target}" for target in targets))
    assert log.count("DONE") == len(targets)
