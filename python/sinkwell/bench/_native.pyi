import numpy as np
from numpy.typing import NDArray

from .._core import Cache, Sequence

CHUNK_WORDS: int
FACTOR_BYTES: int

class Peak:
    """A loop of one multiply-add instruction."""

    @property
    def name(self) -> str: ...
    @property
    def factors(self) -> str:
        """Their type: f32, bf16 or int8."""
    @property
    def on_tiles(self) -> bool:
        """It multiplies tiles and not vectors."""
    @property
    def operations(self) -> int:
        """Two for each product in one round."""
    def run(self, factors: bytes, rounds: int, tasks: int, threads: int, /) -> bytes:
        """Multiply FACTOR_BYTES of factors. Returns the first task's accumulators."""

def peaks() -> list[Peak]:
    """Those that this processor can run."""

class ReadLoop:
    """One way to read memory."""

    @property
    def streams(self) -> int: ...
    @property
    def lines(self) -> int:
        """The cache lines that a stream reads in its turn."""
    @property
    def hint(self) -> str:
        """Its prefetch: T0, T1, NTA, or empty for none."""
    def run(self, words: NDArray[np.uint64], distance: int, threads: int, /) -> int:
        """The wrapping sum of all whole chunks, prefetched `distance` bytes ahead."""

def read_loops() -> list[ReadLoop]:
    """Each uses the widest loads that this processor has."""

def copy_history(source: Sequence, sequence: Sequence, tokens: int, /) -> None:
    """Lengthen a sequence with copies of the source's pages, without attending."""

def set_threads(threads: int, /) -> None:
    """For run_steps and run_decodes, which run this module's own copy of the library."""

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

def run_decodes(
    query: NDArray[np.float32],
    key_pages: NDArray[np.float32],
    value_pages: NDArray[np.float32],
    lengths: NDArray[np.int32],
    page_table: NDArray[np.int32],
    out: NDArray[np.float32],
    calls: int,
    /,
) -> None:
    """Run the kernel alone so many times on a paged decode. Nothing is checked."""
