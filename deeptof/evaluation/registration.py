"""For studies without labels: a brain mask from the image, and the atlas registered to it."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray
from scipy import ndimage
from skimage.filters import threshold_otsu

from deeptof.core.volume import Grid, Volume
from deeptof.evaluation.voxels import bounding_box, filled, grown, voxels_within
from deeptof.phantoms.atlas import fdg_template

WORKING_MM = 3.0
SEED = 1
TRUSTED_CORRELATION = 0.7


def brain_mask(image: Volume) -> NDArray:
    """Grey and white matter of an FDG image: the inside of its largest bright structure, without the CSF."""
    voxel_mm = image.grid.voxel_mm
    smooth = ndimage.gaussian_filter(image.array, 2.0 / np.asarray(voxel_mm))
    # A hot lesion must not become the bright class, nor a wide, empty field the only dark one.
    tissue = smooth[smooth > smooth.mean()]
    if not tissue.size:
        return np.zeros(smooth.shape, bool)
    grey = np.percentile(tissue, 90)
    pieces, _ = ndimage.label(smooth > min(threshold_otsu(smooth.clip(0, grey).ravel()), 0.5 * grey))
    largest = pieces == np.bincount(pieces[pieces > 0]).argmax()
    return filled(largest, voxel_mm, gap_mm=12.0) & (smooth > 0.25 * grey)


@dataclass(frozen=True)
class Registration:
    transform: sitk.Transform
    """From the study's space to MNI space."""
    correlation: float
    """Between the study and the registered template, in and around the brain."""

    def carry(self, labels: Volume, grid: Grid) -> NDArray:
        """A label map in MNI space, on a grid in the study's space."""
        target = _to_itk(Volume(np.zeros(grid.shape, np.uint8), grid))
        source = _to_itk(labels.with_array(labels.array.astype(np.int32)))
        return sitk.GetArrayFromImage(
            sitk.Resample(source, target, self.transform, sitk.sitkNearestNeighbor)
        ).T


def register(image: Volume, mask: NDArray) -> Registration:
    """Fit the FDG template to a study: a similarity, an affine and then a smooth deformable transform."""
    fixed, moving = _prepared(image, mask), _template()
    centred = sitk.CenteredTransformInitializer(
        fixed, moving, sitk.Similarity3DTransform(), sitk.CenteredTransformInitializerFilter.MOMENTS
    )
    pose = sitk.Similarity3DTransform(centred)
    _optimise(fixed, moving, pose, shrink=(4, 2))
    affine = sitk.AffineTransform(pose.GetMatrix(), pose.GetTranslation(), pose.GetCenter())
    _optimise(fixed, moving, affine, shrink=(2,))

    demons = sitk.FastSymmetricForcesDemonsRegistrationFilter()
    demons.SetNumberOfIterations(30)
    demons.SetMaximumRMSError(0.0)
    demons.SetStandardDeviations(1.5)
    field = demons.Execute(fixed, sitk.Resample(moving, fixed, affine))
    transform = sitk.CompositeTransform([affine, sitk.DisplacementFieldTransform(field)])

    study, template = (
        sitk.GetArrayFromImage(each) for each in (fixed, sitk.Resample(moving, fixed, transform))
    )
    brain = (study > 0.25) | (template > 0.25)
    return Registration(transform, float(np.corrcoef(study[brain], template[brain])[0, 1]))


def _optimise(
    fixed: sitk.Image, moving: sitk.Image, transform: sitk.Transform, shrink: tuple[int, ...]
) -> None:
    method = sitk.ImageRegistrationMethod()
    # Sums split over threads would depend on the machine.
    method.SetNumberOfThreads(1)
    method.SetNumberOfWorkUnits(1)
    method.SetMetricAsCorrelation()
    method.SetMetricSamplingStrategy(method.REGULAR)
    method.SetMetricSamplingPercentagePerLevel([min(1.0, factor**3 / 16) for factor in shrink], SEED)
    method.SetInterpolator(sitk.sitkLinear)
    method.SetOptimizerAsRegularStepGradientDescent(
        learningRate=2.0, minStep=1e-3, numberOfIterations=100, gradientMagnitudeTolerance=1e-8
    )
    method.SetOptimizerScalesFromPhysicalShift()
    method.SetShrinkFactorsPerLevel(shrink)
    method.SetSmoothingSigmasPerLevel([factor * WORKING_MM / 2 for factor in shrink])
    method.SetInitialTransform(transform, inPlace=True)
    method.Execute(fixed, moving)


@cache
def _template() -> sitk.Image:
    activity, _, _ = fdg_template()
    return _prepared(activity, brain_mask(activity))


def _prepared(image: Volume, mask: NDArray) -> sitk.Image:
    """The brain alone, with grey matter near 1 and lesions clipped, smoothed, on a coarse grid."""
    voxel_mm = image.grid.voxel_mm
    near = ndimage.maximum_filter(filled(mask, voxel_mm), 2 * voxels_within(4.0, voxel_mm) + 1)
    scaled = (image.array / np.percentile(image.array[mask], 85)).clip(0, 1.2) * near
    smooth = ndimage.gaussian_filter(scaled.astype(np.float32), 2.0 / np.asarray(voxel_mm))
    box = grown(bounding_box(mask), voxels_within(18.0, voxel_mm), mask.shape)
    brain = _to_itk(image.with_array(smooth))[box]
    size = np.ceil(np.multiply(brain.GetSize(), voxel_mm) / WORKING_MM).astype(int).tolist()
    return sitk.Resample(
        brain,
        size,
        sitk.Transform(),
        sitk.sitkLinear,
        brain.GetOrigin(),
        [WORKING_MM] * 3,
        brain.GetDirection(),
    )


def _to_itk(volume: Volume) -> sitk.Image:
    """Every image here stays in RAS coordinates, so ITK's own LPS convention never matters."""
    image = sitk.GetImageFromArray(np.ascontiguousarray(volume.array.T))
    image.SetSpacing(volume.grid.voxel_mm)
    image.SetOrigin(volume.grid.affine[:3, 3].tolist())
    image.SetDirection((volume.grid.affine[:3, :3] / volume.grid.voxel_mm).ravel().tolist())
    return image
