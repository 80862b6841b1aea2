"""A wheel built from the sdist, in an environment with the dependencies and not the checkout."""

import shutil
import signal
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path
from zipfile import ZipFile

import pytest

from tests.support.processes import REPO

PACKAGES = {"signoff": "signoff", "activities": "signoff/activities"}
PACKAGES |= {"workflows": "signoff/workflows"}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    source = tmp_path_factory.mktemp("source")
    for name in PACKAGES:
        shutil.copytree(REPO / name, source / name, True, shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(REPO / name, source)
    unpacked = tmp_path_factory.mktemp("sdist")
    shutil.unpack_archive(build("sdist", source), unpacked, filter="data")
    with ZipFile(build("wheel", *unpacked.iterdir())) as archive:
        yield archive


def build(kind, source):
    code = f"from setuptools.build_meta import build_{kind}; build_{kind}('dist')"
    subprocess.run([sys.executable, "-c", code], cwd=source, check=True)
    [built] = source.glob("dist/*")
    return built


def test_the_wheel_has_every_source_file_and_claims_only_the_name_signoff(wheel):
    expected = {
        f"{installed}/{path.relative_to(REPO / name)}"
        for name, installed in PACKAGES.items()
        for path in (REPO / name).rglob("[!.]*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected


@pytest.mark.long
def test_the_demo_runs_from_the_wheel_outside_the_checkout(wheel, tmp_path):
    venv.create(tmp_path / "venv", symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": tmp_path / "venv"}))
    wheel.extractall(packages)
    # A folder named in a .pth file has its own .pth files ignored, and so the editable install.
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    python = tmp_path / "venv/bin/python"

    def output(*arguments):
        return subprocess.check_output([python, "-I", *arguments], cwd=tmp_path, encoding="utf-8")

    assert str(packages) in output("-c", "import signoff.workflows as w; print(w.__file__)")
    shown = output("-m", "signoff", "demo")
    story = ["Approval needed", "SIGKILL", "sends the approve signal itself", "approved by lisi"]
    story += ["desk (scripted stand-in): 订单 12345 已退款 680", "The ledger has 1 row", "¥680.00"]
    for words in story:
        assert words in shown
        shown = shown.partition(words)[2]

    command = [python, "-I", "-m", "signoff", "demo", "--web"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, encoding="utf-8") as web:
        assert any("Ctrl-C stops" in line for line in web.stdout)
        web.send_signal(signal.SIGINT)
        assert "Stopped" in web.stdout.read()
