import numpy as np
from numpy.typing import NDArray

from .._core import Cache, Sequence

CHUNK_WORDS: int

class Peak:
    """A loop of one multiply-add instruction."""

    @property
    def name(self) -> str: ...
    @property
    def factors(self) -> str:
        """Their type: f32, bf16 or int8."""
    @property
    def operations(self) -> int:
        """Two for each product in one round."""
    def run(self, factors: bytes, rounds: int, tasks: int, threads: int, /) -> bytes:
        """Multiply two vectors of 64 bytes. Returns the first task's accumulators."""

def peaks() -> list[Peak]:
    """Those that this processor can run."""

def read(words: NDArray[np.uint64], streams: int, ahead: int, threads: int, /) -> int:
    """The wrapping sum of all whole chunks."""

def copy_history(source: Sequence, sequence: Sequence, tokens: int, /) -> None:
    """Lengthen a sequence with copies of the source's pages, without attending."""

def set_threads(threads: int, /) -> None:
    """For run_steps, which runs this module's own copy of the library."""

def run_steps(
    cache: Cache,
    sequence: Sequence,
    steps: int,
    layers: int,
    query: NDArray[np.float32],
    key: NDArray[np.float32],
    value: NDArray[np.float32],
    out: NDArray[np.float32],
    sinks: NDArray[np.float32] | None,
    /,
) -> None:
    """Begin, attend every layer, commit and rewind, so many times, in C++."""
