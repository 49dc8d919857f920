"""Running `stir_tasks.py` in the conda environment that holds STIR."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

from deeptof.core.scanner import Scanner
from deeptof.core.volume import Grid
from deeptof.io.sinogram.stir import stir_header


def write_template(scanner: Scanner, folder: Path) -> Path:
    (folder / "template.s").touch()
    (folder / "template.hs").write_text(stir_header(scanner, "template.s"))
    return folder / "template.hs"


def run_stir(prefix: Path, task: str, header: Path, grid: Grid, **options: object) -> Any:
    """Call a task on the sinogram `header` and an image like `grid`, and return its result."""
    request = {"header": header, "shape": grid.shape, "voxel_mm": grid.voxel_mm, **options}
    command: list[Path | str] = [
        prefix / "bin" / "python",
        Path(__file__).with_name("stir_tasks.py"),
        task,
        json.dumps(request, default=str),
    ]
    environment = os.environ | {"STIR_CONFIG_DIR": str(next(prefix.glob("share/STIR-*/config")))}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, cwd=header.parent)
    if done.returncode:
        raise RuntimeError(f"STIR failed:\n{done.stderr[-3000:]}")
    return json.loads(done.stdout.splitlines()[-1])
