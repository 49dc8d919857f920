"""What STIR is asked to do. It runs in STIR's own Python, so it imports nothing from deeptof.

Images are exchanged as .npy files in STIR's order, [z, y, x], with the axis at index size // 2.
"""

import json
import sys
import time
from typing import Any

import numpy as np
import stir


class Setup:
    def __init__(self, header: str, shape: list[int], voxel_mm: list[float]) -> None:
        self.data = stir.ProjData.read_from_file(header)
        self.info, exam = self.data.get_proj_data_info(), self.data.get_exam_info()
        (size, _, slices), low = shape, -(shape[0] // 2)
        self.image = stir.FloatVoxelsOnCartesianGrid(
            exam,
            stir.IndexRange3D(
                stir.make_IntCoordinate(0, low, low),
                stir.make_IntCoordinate(slices - 1, low + size - 1, low + size - 1),
            ),
            stir.FloatCartesianCoordinate3D(0, 0, 0),
            stir.FloatCartesianCoordinate3D(*reversed(voxel_mm)),
        )
        self.pair = stir.ProjectorByBinPairUsingProjMatrixByBin(stir.ProjMatrixByBinUsingRayTracing())

    def empty_sinogram(self) -> Any:
        self.pair.set_up(self.info, self.image)
        return stir.ProjDataInMemory(self.data.get_exam_info(), self.info)


def time_subset(setup: Setup, subsets: int, repeats: int) -> float:
    """The best time of one subset, forward and back. From the second run on, STIR's matrix is cached."""
    sinogram, back = setup.empty_sinogram(), setup.image.get_empty_copy()
    sinogram.fill(1)
    setup.image.fill(np.random.default_rng(0).random(setup.image.as_array().shape, np.float32).flat)
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        setup.pair.get_forward_projector().forward_project(sinogram, setup.image, 1, subsets, False)
        setup.pair.get_back_projector().back_project(back, sinogram, 1, subsets)
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def project(setup: Setup, image: str, out: str) -> list[float]:
    """Write the image's projection, and return the step in LPS millimetres along x, y and z."""
    setup.image.fill(np.load(image).flat)
    sinogram = setup.empty_sinogram()
    setup.pair.get_forward_projector().forward_project(sinogram, setup.image)
    sinogram.write_to_file(out)
    step = setup.image.get_LPS_coordinates_for_indices
    ends = [step(stir.make_IntCoordinate(index, index, index)) for index in (0, 1)]
    return [ends[1].x() - ends[0].x(), ends[1].y() - ends[0].y(), ends[1].z() - ends[0].z()]


def reconstruct(setup: Setup, out: str, subsets: int, iterations: int, corrections: dict[str, str]) -> None:
    """OSEM, with the three correction sinograms that `deeptof convert` writes."""
    attenuation, norm, background = (
        stir.ProjDataInMemory(stir.ProjData.read_from_file(corrections[name]))
        for name in ("attenuation", "norm", "background")
    )
    factors = attenuation.as_array() * norm.as_array()
    norm.fill(factors.flat)
    # STIR's additive term stands inside the multiplicative one.
    background.fill((background.as_array() * factors).flat)
    objective = stir.PoissonLogLikelihoodWithLinearModelForMeanAndProjData3DFloat()
    objective.set_proj_data_sptr(setup.data)
    objective.set_projector_pair_sptr(setup.pair)
    objective.set_normalisation_sptr(stir.BinNormalisationFromProjData(norm))
    objective.set_additive_proj_data_sptr(background)
    osem = stir.OSMAPOSLReconstruction3DFloat()
    osem.set_objective_function(objective)
    osem.set_num_subsets(subsets)
    osem.set_num_subiterations(subsets * iterations)
    osem.set_disable_output(True)
    setup.image.fill(1)
    osem.set_up(setup.image)
    osem.reconstruct(setup.image)
    np.save(out, setup.image.as_array())


if __name__ == "__main__":
    stir.Verbosity.set(0)
    request = json.loads(sys.argv[2])
    common = Setup(request.pop("header"), request.pop("shape"), request.pop("voxel_mm"))
    print(f"\n{json.dumps(globals()[sys.argv[1]](common, **request))}")
