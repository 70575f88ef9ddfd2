"""The keys and the bytes of what is stored. docs/reference/store-format.md specifies them."""

import struct
from hashlib import sha256
from typing import TypeAlias

from .._core import Copied, Text, Transfer, Transfers, checksum

VERSION = 1
# Tokens are digested this many at a time, and a checkpoint is announced for its block.
BLOCK = 64
# A text leaves a milestone every so many tokens, so that a miss need look no further.
MILE = 1024
TOKEN_BYTES = 8
FRONT = struct.Struct("<8sI32s20x")
CHECKSUM = struct.Struct("<I")

# A group of layers, and the first position and the end of some tokens within one page.
Run: TypeAlias = tuple[int, int, int]


def cache_digest(layers: str, is_stateful: bool) -> bytes:
    return sha256(f"sinkwell prefixes {VERSION}\0{layers}\0{is_stateful:d}".encode()).digest()


class Keys:
    """Those of one text. Each depends on the layers, the namespace and all the tokens so far."""

    def __init__(self, cache: bytes, text: Text) -> None:
        namespace, self._tokens = text.to_bytes()
        # After so many blocks. Threads that add one at once add the same.
        self._digests = {0: sha256(cache + namespace).digest()}

    def pages(self, run: Run) -> str:
        group, begin, end = run
        return self._key(b"pages %d %d\0" % (group, begin), end)

    def checkpoint(self, length: int) -> str:
        return self._key(b"checkpoint\0", length)

    def sign(self, block: int) -> str:
        """Says that a checkpoint ends in this block, so that only its lengths need be tried."""
        return self._key(b"sign\0", block * BLOCK + 1)

    def milestone(self, length: int) -> str:
        """Says that some checkpoint lies beyond these tokens."""
        return self._key(b"milestone\0", length)

    def _key(self, label: bytes, length: int) -> str:
        digests, blocks = self._digests, length // BLOCK
        for block in range(len(digests), blocks + 1):
            digests[block] = sha256(digests[block - 1] + self._slice(block - 1, BLOCK)).digest()
        return sha256(label + digests[blocks] + self._slice(blocks, length % BLOCK)).hexdigest()

    def _slice(self, block: int, tokens: int) -> bytes:
        start = block * BLOCK * TOKEN_BYTES
        return self._tokens[start : start + tokens * TOKEN_BYTES]


def block_of(length: int) -> int:
    """That of the last of so many tokens."""
    return (length - 1) // BLOCK


def plain_entry(key: str, contents: bytes = b"") -> bytes:
    body = _front(key) + contents
    return body + CHECKSUM.pack(checksum(body))


def pages_entry(
    key: str, transfers: Transfers, transfer: Transfer, place: int, run: Run
) -> bytes | Copied:
    return transfer.copy_out(place, _front(key), transfers.bytes_of(run))


def contents_of(key: str, entry: bytes) -> memoryview | None:
    """None unless the entry is whole, and is that of this key."""
    view = memoryview(entry).cast("B")
    body, end = view[: -CHECKSUM.size], view[-CHECKSUM.size :]
    is_whole = body[: FRONT.size] == _front(key) and end == CHECKSUM.pack(checksum(body))
    return body[FRONT.size :] if is_whole else None


def _front(key: str) -> bytes:
    return FRONT.pack(b"sinkwell", VERSION, bytes.fromhex(key))
