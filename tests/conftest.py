import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=25, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def reference_data():
    """The folder of public data with known answers."""
    folder = os.environ.get("DEEPTOF_REFERENCE_DATA")
    if not folder:
        pytest.skip("set DEEPTOF_REFERENCE_DATA to the folder of public reference data")
    return Path(folder)


@pytest.fixture(scope="session")
def tiny_scanner_file():
    return Path(__file__).with_name("tiny_scanner.yaml")


@pytest.fixture(scope="session")
def tiny_scanner(tiny_scanner_file):
    from deeptof.cli.config import load_scanner

    return load_scanner(str(tiny_scanner_file))


def _peer(variable):
    if not os.environ.get(variable):
        pytest.skip(f"set {variable} to the peer's conda environment (see docs/benchmarks.md)")
    return Path(os.environ[variable]).resolve()


@pytest.fixture(scope="session")
def parallelproj_prefix():
    return _peer("DEEPTOF_PARALLELPROJ")


@pytest.fixture(scope="session")
def stir_prefix():
    return _peer("DEEPTOF_STIR")


@pytest.fixture(scope="session")
def sinogram_cohort(tmp_path_factory, tiny_scanner_file):
    """The manifest of four tiny subjects with gated sinograms: train, test, val and train."""
    from deeptof.cli.main import run

    out = tmp_path_factory.mktemp("Doe^sinograms")
    options = ["--subjects=4", f"--scanner={tiny_scanner_file}", "--sinograms", "--device=cpu"]
    assert run(["simulate", str(out), *options, "acquisition.trues=3e6"]) == 0
    return out / "manifest.csv"
