"""Runs every check on a case."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from .._errors import Error
from .accuracy import relative_error
from .cases import Case
from .devices import Device
from .same_bits import SAME_BITS
from .trial import MismatchError, Trial

ACCURACY = "accuracy"
CHECKS = (ACCURACY, *SAME_BITS)


@dataclass
class Findings:
    # Against float64, if it came to that.
    error: float | None = None
    passed: list[str] = field(default_factory=list)
    # The reason for each check that failed. One that is in neither could not run.
    failed: dict[str, str] = field(default_factory=dict)

    @contextmanager
    def noting(self, check: str) -> Iterator[None]:
        try:
            yield
        except (Error, RuntimeError) as error:  # PyTorch reports a device's fault as the second
            self.failed[check] = str(error)
        else:
            self.passed.append(check)


def examine(case: Case, device: Device) -> Findings:
    findings, trial = Findings(), None
    with findings.noting(ACCURACY):
        trial = Trial(case, device)
        findings.error = relative_error(trial)
        if findings.error > case.bound:
            raise MismatchError(f"the error is {findings.error:.2g}, beyond {case.bound:g}.")
    if trial:
        for name, check in SAME_BITS.items():
            with findings.noting(name):
                check(trial)
    return findings
