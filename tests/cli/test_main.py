import subprocess
import sys

import pandas as pd
import pytest

from deeptof.cli.main import VERBS, run


def test_help_does_not_import_torch():
    code = f"""
import contextlib, sys
from deeptof.cli.main import run
for verb in {[[], *([verb] for verb in VERBS if verb != "train")]}:
    with contextlib.suppress(SystemExit):
        run([*verb, "--help"])
assert "torch" not in sys.modules
"""
    printed = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout
    assert all(verb in printed for verb in VERBS)


@pytest.mark.parametrize(
    "arguments", [[], ["simulat"], ["simulate", "out"], ["reconstruct", "a.hs", "b.nii"]]
)
def test_a_mistake_gives_one_line(arguments, capsys):
    assert run(arguments) == 2
    assert len(capsys.readouterr().err.splitlines()) == 1


def test_the_demo_runs_the_whole_chain(tmp_path, tiny_scanner_file, capsys):
    demo = ["demo", str(tmp_path), "--scanner", str(tiny_scanner_file), "--minutes", "0.02", "--sinograms"]
    assert run(demo) == 0
    assert "comparison.png" in capsys.readouterr().out
    metrics = pd.read_csv(tmp_path / "report" / "metrics.csv")
    assert metrics.groupby("method").size()[["non_tof", "image", "sinogram"]].tolist() == [3, 3, 3]
    assert (tmp_path / "prediction.nii.gz").exists()
    assert (tmp_path / "sinogram-prediction.nii.gz").exists()
    assert run(demo) == 2
