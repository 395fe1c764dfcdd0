"""Whole states of a small circuit on the GPU, in the standard basis."""

import numpy as np

from wideqnn._arrays import Array
from wideqnn._backends.cuda.dense import CudaDense, UploadedSteps
from wideqnn._backends.cuda.dense_steps import Action
from wideqnn._backends.cuda.runtime import upload
from wideqnn._backends.protocol import Batch, Placement, Table
from wideqnn._compile.dense.basis import StoredBasis
from wideqnn._compile.factors import Factors


class CudaStates:
    def __init__(self, placement: Placement, factors: Factors, basis: StoredBasis) -> None:
        self._dense = CudaDense(placement, factors)
        self._from_start = upload(np.argsort(basis.at_start))
        self._to_end = upload(basis.at_end)
        self._from_end = upload(np.argsort(basis.at_end))
        self._phases = upload(basis.phases)
        ends = {
            False: [(Action.WRITE_STATE, 0, 0)],
            True: [(Action.READ_ADJOINT, 0, 0), *self._dense.return_pass()],
        }
        self._steps = {
            (has_starts, derivatives): UploadedSteps([*self._dense.evolution(start), *end])
            for has_starts, start in ((False, Action.PREPARE), (True, Action.READ_START))
            for derivatives, end in ends.items()
        }

    def run(
        self, batch: Batch, table: Table, starts: Array, finals: Array, adjoints: Array | None
    ) -> None:
        """The way back runs forward again first, within the same launch."""
        has_starts = len(starts) > 0
        derivatives = adjoints is not None
        exchanged = finals if adjoints is None else adjoints
        stored = upload((exchanged * self._phases)[:, self._from_end])
        stored_starts = upload(starts[:, self._from_start]) if has_starts else stored
        self._dense.take(self._steps[has_starts, derivatives], batch, table, stored_starts, stored)
        if not derivatives:
            exchanged[...] = stored[:, self._to_end] * self._phases.conj()
