"""Time reading and writing a PET series beside dcm2niix and SimpleITK. Run it from the repository's root."""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np
import SimpleITK

from deeptof.io.study import read_study, write_study

SIZES = {"brain, 200 x 200 x 109": (200, 200, 109), "long field, 440 x 440 x 645": (440, 440, 645)}


def best_s(work: Callable[[], object], scratch: Path, repeats: int) -> float:
    times = []
    for _ in range(repeats):
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir()
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def program(name: str, *arguments: object) -> None:
    path = Path(sys.executable).with_name(name)
    subprocess.run([path, *map(str, arguments)], check=True, capture_output=True)


def read_with_simpleitk(
    folder: Path, headers: bool = False
) -> tuple[SimpleITK.Image, SimpleITK.ImageSeriesReader]:
    reader = SimpleITK.ImageSeriesReader()
    reader.SetFileNames(reader.GetGDCMSeriesFileNames(str(folder)))
    reader.SetMetaDataDictionaryArrayUpdate(headers)
    reader.SetOutputPixelType(SimpleITK.sitkFloat32)
    return reader.Execute(), reader


def write_with_simpleitk(image: SimpleITK.Image, reader: SimpleITK.ImageSeriesReader, folder: Path) -> None:
    """Slice by slice, with the source's tags and slopes."""
    writer = SimpleITK.ImageFileWriter()
    writer.KeepOriginalImageUIDOn()
    for index in range(image.GetDepth()):
        plane = image[:, :, index]
        for key in reader.GetMetaDataKeys(index):
            plane.SetMetaData(key, reader.GetMetaData(index, key))
        writer.SetFileName(str(folder / f"{index}.dcm"))
        writer.Execute(plane)


def compare(source: Path, out: Path, repeats: int) -> dict[str, float]:
    image, reader = read_with_simpleitk(source, headers=True)
    study = read_study(source)
    frame = study.read_frame(0)
    np.testing.assert_allclose(frame.T, SimpleITK.GetArrayViewFromImage(image), rtol=1e-6)
    study = replace(study.with_frames([frame]), labels=replace(study.labels, synthetic=True))
    jobs: dict[str, Callable[[], object]] = {
        "read: deeptof (as SUV)": lambda: read_study(source).to_suv().read_frame(0),
        "read: SimpleITK": lambda: read_with_simpleitk(source),
        "write: deeptof": lambda: write_study(study, out / "series"),
        "write: SimpleITK": lambda: write_with_simpleitk(image, reader, out),
        "to .nii.gz: deeptof convert": lambda: program("deeptof", "convert", source, out / "a.nii.gz"),
        "to .nii.gz: dcm2niix -z i": lambda: program("dcm2niix", "-z", "i", "-o", out, source),
        "to .nii: deeptof convert": lambda: program("deeptof", "convert", source, out / "a.nii"),
        "to .nii: dcm2niix": lambda: program("dcm2niix", "-o", out, source),
    }
    return {name: best_s(job, out, repeats) for name, job in jobs.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--large", action="store_true", help="also a long axial field of view")
    args = parser.parse_args()
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
    scanner = import_module("tests.io.scanner_dicom")
    for name, shape in list(SIZES.items())[: 1 + args.large]:
        with tempfile.TemporaryDirectory() as folder:
            source = scanner.write_series(Path(folder, "in"), scanner.head(shape, (-2.0, -2.0, 2.0)))
            print(f"{name}: best of {args.repeats}, in seconds; the commands include their start-up")
            for job, seconds in compare(source, Path(folder, "out"), args.repeats).items():
                print(f"  {job:<30}{seconds:8.3f}")


if __name__ == "__main__":
    main()
