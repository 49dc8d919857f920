"""The observer's SNR on converged MAP images, without reconstructing any.

To first order in the noise, with H = F + R, a lesion x shows as H^-1 M x, and the image's covariance is
H^-1 (F + M K M') H^-1. F is the Fisher information, R the prior's Hessian with its strength, and K the
covariance of the background. M is F with the true system matrix on its right, so it differs from F only
under a mismatched timing kernel. These are equations 14, 15, 23 and 24 of the paper.

The observer needs H^-1 only on its channels. `solved` finds that by conjugate gradients; `stationary` takes
the paper's short cut (equations 16 to 21 and 25 to 27) and treats the matrices as convolutions.
Images are stacked as [x, y, channel].
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage
from scipy.sparse.linalg import LinearOperator, cg

from deeptof.observers.hotelling import hotelling_snr

Operator = Callable[[NDArray], NDArray]
TOLERANCE = 3e-4
"""Of the solver's residual."""
MOST_ITERATIONS = 2000


@dataclass(frozen=True)
class System:
    fisher: Operator
    mismatched: Operator
    """The transpose of M."""
    penalty: Operator


@dataclass(frozen=True, eq=False)
class Response:
    """What reaches the channels."""

    sensitivity: NDArray
    """M' H^-1 U': each channel's answer to a unit of true activity in each pixel."""
    noise: NDArray
    """U H^-1 F H^-1 U': the covariance that Poisson noise gives the channels."""

    def snr(self, lesion: NDArray, internal_sd: float = 0.0, background: Operator | None = None) -> float:
        """`background` takes a stack of templates to the covariance of their outputs over backgrounds."""
        covariance = self.noise + internal_sd**2 * np.eye(len(self.noise))
        if background:
            covariance += background(self.sensitivity)
        return hotelling_snr(np.tensordot(lesion, self.sensitivity, 2), covariance)


def _response(system: System, filtered: NDArray) -> Response:
    noise = np.tensordot(filtered, system.fisher(filtered), ((0, 1), (0, 1)))
    return Response(system.mismatched(filtered), (noise + noise.T) / 2)


def stationary(system: System, channels: NDArray, pixel: tuple[int, int]) -> Response:
    """As if every column of the matrices were the one at `pixel`, moved."""
    operators = system.fisher, system.mismatched, system.penalty
    spectra = [_spectrum(operator, channels.shape, pixel) for operator in operators]
    hessian = spectra[0] + spectra[2]
    inverse = np.divide(1, hessian, out=np.zeros_like(hessian), where=hessian > 0)
    return _response(System(*map(_convolution, spectra)), _convolution(inverse)(channels))


def solved(system: System, channels: NDArray, pixel: tuple[int, int]) -> Response | None:
    """None if the solver does not converge. The channels must be zero where the operators are."""

    def hessian(stack: NDArray) -> NDArray:
        return system.fisher(stack) + system.penalty(stack)

    def matrix(operator: Operator) -> LinearOperator:
        return LinearOperator(
            (channels.size,) * 2,
            lambda flat: operator(flat.reshape(channels.shape)).ravel(),
            dtype=np.float64,
        )

    # The convolution at `pixel` is the preconditioner, without the ripple that the field's edge gives it.
    spectrum = _spectrum(hessian, channels.shape, pixel)
    spectrum = ndimage.gaussian_filter(spectrum, (1.5, 1.5, 0), mode=("wrap", "mirror", "wrap"))
    inverse = matrix(_convolution(1 / spectrum.clip(1e-4 * spectrum.max())))
    # At one norm, all channels are solved equally well.
    norms = np.linalg.norm(channels, axis=(0, 1))
    solution, failed = cg(
        matrix(hessian), (channels / norms).ravel(), rtol=TOLERANCE, maxiter=MOST_ITERATIONS, M=inverse
    )
    return None if failed else _response(system, solution.reshape(channels.shape) * norms)


def _spectrum(operator: Operator, shape: tuple[int, ...], pixel: tuple[int, int]) -> NDArray:
    impulse = np.zeros(shape)
    impulse[pixel] = 1
    centred = np.roll(operator(impulse)[..., :1], np.negative(pixel), (0, 1))
    # The real part makes the response symmetric, as the matrix is.
    return fft.rfft2(centred.astype(np.float64), axes=(0, 1)).real.clip(0)


def _convolution(spectrum: NDArray) -> Operator:
    return lambda stack: fft.irfft2(fft.rfft2(stack, axes=(0, 1)) * spectrum, stack.shape[:2], (0, 1))
