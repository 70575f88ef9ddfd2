"""How far a whole step is from float64."""

import numpy as np

from . import reference
from .cases import TAIL
from .trial import MismatchError, Trial

# Only each third token of a run is compared, since the reference is slow.
STRIDE = 3


def relative_error(trial: Trial) -> float:
    """The largest of the outputs' and the lses', at the text's start, middle and end.

    They are taken apart because the first outputs are the largest by far, and would hide the rest.
    """
    if not (finite := np.isfinite(trial.whole).all(axis=(1, 2))).all():
        raise MismatchError(f"the result at position {np.argmin(finite)} is not finite.")
    errors = []
    for first in (0, trial.start // 2, trial.start):
        positions = range(first + STRIDE - 1, first + TAIL, STRIDE)
        exact = zip(
            *(reference.attend(trial.case, trial.tokens, p) for p in positions), strict=True
        )
        found = trial.whole[positions]
        for part, wanted in zip((found[..., :-1], found[..., -1]), exact, strict=True):
            errors.append(np.sqrt(np.square(part - wanted).sum() / np.square(wanted).sum()))
    return float(max(errors))
