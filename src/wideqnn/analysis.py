"""The standard measures of a circuit and of a kernel."""

from wideqnn._analysis.expressibility import entangling_capability, expressibility
from wideqnn._analysis.fisher import (
    effective_dimension,
    fisher_information,
    quantum_fisher_information,
)
from wideqnn._analysis.fourier import FourierSpectrum, fourier_spectrum
from wideqnn._analysis.kernels import alignment_and_gradient, geometric_difference, kernel_alignment
from wideqnn._estimate import Estimate

__all__ = [
    "Estimate",
    "FourierSpectrum",
    "alignment_and_gradient",
    "effective_dimension",
    "entangling_capability",
    "expressibility",
    "fisher_information",
    "fourier_spectrum",
    "geometric_difference",
    "kernel_alignment",
    "quantum_fisher_information",
]
