"""The examples of the manual, from a wheel, in a folder that has only a model.py of its own."""

import os
import re
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from helpers import ROOT, SAMPLE

from nnue_forge import native

# Of a flag that is given twice the last counts, so these only make the work small.
SMALLER = {
    "nnue data generate": "--positions 6000 --depth 2 --seed 1",
    "nnue-train": "--batch-size 256 --epoch-size 512 --validation-size 256 --accelerator cpu",
    "nnue distill": "--max-epochs 1 --batch-size 256 --epoch-size 512 --validation-size 0",
    "nnue match": "--games 2 --nodes 50",
}

pytestmark = pytest.mark.xdist_group("wheel")


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """An environment with a wheel that was built from the sdist."""
    folder = tmp_path_factory.mktemp("installed")
    only_ours = f"-Ccmake.define.NNUE_BUILDS={native.ISA}"  # which takes a third of the time
    subprocess.run([sys.executable, "-m", "build", only_ours, "--outdir", folder, ROOT], check=True)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "env"], check=True)
    python = folder / "env" / "bin" / "python"
    install = [sys.executable, "-m", "pip", "--python", python, "install", "--no-deps"]
    subprocess.run([*install, *folder.glob("*.whl")], check=True)
    # This lends it torch and the rest, but not the checkout: .pth files are not read in turn.
    (site,) = folder.glob("env/lib/python*/site-packages")
    (site / "lent.pth").write_text(sysconfig.get_path("platlib"))
    where = subprocess.check_output(
        [python, "-c", "import nnue_forge; print(nnue_forge)"], cwd=folder, env={}
    )
    assert bytes(site) in where
    assert {path.name.partition("-")[0] for path in site.iterdir()} == {"nnue_forge", "lent.pth"}
    return folder / "env"


@pytest.fixture
def follow(installed, stockfish, tmp_path):
    path = os.pathsep.join([str(installed / "bin"), str(Path(stockfish).parent), os.defpath])

    for name in "model", "train", "features":
        (tmp_path / f"{name}.py").write_text("raise SystemExit('this module is the user\\'s')")

    def run(command):
        endless = command.startswith("nnue-train") and not re.search("max-epochs|config", command)
        command = re.sub(r"(max-epochs) \d{3,}", r"\1 2", command)
        command += "".join(
            f" {more}" for start, more in SMALLER.items() if command.startswith(start)
        )
        with subprocess.Popen(
            ["bash", "-c", command],
            cwd=tmp_path,
            env=os.environ | {"PATH": path, "PYTHONPATH": str(tmp_path)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as process:
            output = ""
            for line in process.stdout:
                output += line
                if endless and line.startswith("Epoch 2:"):
                    process.send_signal(signal.SIGINT)
        assert process.returncode == 0 and "Traceback" not in output, f"{command}\n{output}"
        return output

    def follow(page):
        printed, program = [], ""
        for kind, text in re.findall(r"```(\w+)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
            if kind == "toml":
                (tmp_path / text.split()[1]).write_text(re.sub(r"epochs = \d+", "epochs = 1", text))
                continue
            if kind == "python":
                program += text
                continue
            if kind == "text":  # what the commands have printed
                assert text in "".join(printed)
                continue
            for line in text.replace("\\\n", "").splitlines():
                command = line.partition("#")[0].strip()
                if command == "make test":  # which is what runs this
                    assert command in (ROOT / ".ci" / "run").read_text()
                    continue
                if command == "make demo":  # its recipe, with the wheel as the finished set-up
                    (tmp_path / ".venv").symlink_to(installed)
                    dry = ["make", "-sn", "--no-print-directory", "-o", ".venv/built", "demo"]
                    command = subprocess.check_output(dry, cwd=ROOT, text=True)
                printed.append(run(command))
        if program:
            (tmp_path / "example.py").write_text(program)
            printed.append(run("python example.py"))
        return "".join(printed)

    yield follow
    for large in (*tmp_path.glob("runs/**/*.ckpt"), *tmp_path.glob("runs/**/*.nnue")):
        large.unlink()


def test_the_readme(follow, tmp_path):
    output = follow("README.md")
    assert f"EvalFile value {tmp_path}/runs/demo" in output and "OK: Stockfish 15.1" in output
    assert "Elo against the engine's own net" in output and (tmp_path / "net.png").exists()


def test_the_training_page(follow, tmp_path):
    for name in "leela", "selfplay":  # the downloads
        (tmp_path / "data" / name).mkdir(parents=True)
        (tmp_path / "data" / name / "a.binpack").symlink_to(SAMPLE)
    output = follow("docs/training.md")
    order = "Wrote 6,000", "Stopped by", "Continuing", "Finished after 12", "OK: Stockfish", "Best:"
    assert re.search(".*".join(order), output, re.DOTALL)
    assert "Elo against published.nnue" in output and "Stage:      2 of 2" in output
    exported = tmp_path / "runs/first/lightning_logs/version_0/checkpoints/last.nnue"
    assert (tmp_path / "first.nnue").read_bytes() == exported.read_bytes()
    assert {path.stem for path in tmp_path.glob("*.png")} == {"data", "curves", "net"}


def test_the_page_on_own_engines(follow, tmp_path):
    output = follow("docs/own-engine.md")
    assert "evaluate as before" in output and "768 * bucket" in output
    assert (tmp_path / "first.bin").stat().st_size == 197_440


def test_the_python_page(follow, tmp_path):
    (tmp_path / "games.binpack").symlink_to(SAMPLE)
    output = follow("docs/python.md")
    assert re.search(r"^True \d+ \{.*\n(-?\d+)\n\[\1, -\d{3,}\]\nloss 0\.", output, re.M)
    assert b"More hopeful" in (tmp_path / "hopeful.nnue").read_bytes()[:50]


def test_links_lead_to_files_and_headings():
    for page in ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md"):
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), (page.name, name)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
                known = [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
                assert anchor in known, (page.name, name, anchor)
