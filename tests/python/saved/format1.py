"""A reader and a writer of saved sequences, from docs/reference/file-format.md and nothing else."""

import json
import zlib

import numpy as np

# NumPy has no bfloat16, so such a tensor is held as its bits.
TYPES = {"F32": np.float32, "F16": np.float16, "BF16": np.uint16, "U8": np.uint8, "U32": np.uint32}


def read(file):
    """The `__metadata__` and the tensors, once both checksums are found right."""
    end = 8 + int.from_bytes(file[:8], "little")
    header, data = json.loads(file[8:end]), file[end:]
    fields = header.pop("__metadata__")
    blank = file[:end].replace(f'"{fields["header_crc32"]}"'.encode(), b'"00000000"')
    assert f"{zlib.crc32(blank):08x}" == fields.pop("header_crc32")
    assert f"{zlib.crc32(data):08x}" == fields.pop("data_crc32")
    return fields, {
        name: np.frombuffer(data[slice(*t["data_offsets"])], TYPES[t["dtype"]]).reshape(t["shape"])
        for name, t in header.items()
    }


def write(fields, tensors, edit=None):
    """`edit` may change the header before its checksum is taken."""
    header, data = {}, b""
    for name, tensor in tensors.items():
        header[name] = {
            "dtype": next(key for key, kind in TYPES.items() if kind == tensor.dtype),
            "shape": tensor.shape,
            "data_offsets": [len(data), len(data) + tensor.nbytes],
        }
        data += tensor.tobytes()
    sums = {"header_crc32": "00000000", "data_crc32": f"{zlib.crc32(data):08x}"}
    header["__metadata__"] = sums | fields
    if edit:
        edit(header)
    text = json.dumps(header).encode()
    front = len(text).to_bytes(8, "little") + text
    return front.replace(b'"00000000"', f'"{zlib.crc32(front):08x}"'.encode(), 1) + data


def signs(channels):
    state, found = 1, []
    for _ in range(channels):
        state = (state * 6364136223846793005 + 1442695040888963407) % 2**64
        found.append(-1 if state >> 63 else 1)
    return np.array(found)


def decode(storage, rows, scales, dim):
    """[rows, heads, dim] in float64."""
    if storage == "bf16":
        rows = (rows.astype(np.uint32) << 16).view(np.float32)
    if scales is None:
        return rows.astype(np.float64)
    codes = rows.astype(np.int64)
    if storage == "int4":
        mixed = np.stack([codes & 15, codes >> 4], -1).reshape(*codes.shape[:2], -1) / 8 - 1
    elif storage == "int8":
        mixed = codes / 128 - 1
    else:
        mixed = (-1) ** (codes >> 7) * 2.0 ** ((codes >> 3 & 15) - 7) * (1 + (codes & 7) / 8) / 256
    mixed = mixed * scales[..., None]
    channels = mixed.shape[-1]
    block = channels & -channels
    hadamard = [[(-1) ** (j & k).bit_count() for k in range(block)] for j in range(block)]
    plain = (mixed.reshape(-1, block) @ hadamard).reshape(mixed.shape)
    return (plain * signs(channels))[..., :dim]


def add_outliers(keys, words, scales, rotated=0, interleaved=False):
    """In place, to decoded keys of which so many leading channels are rotated."""
    half, rest = rotated // 2, (keys.shape[-1] - rotated) // 2
    pairs = [(2 * i, 2 * i + 1) if interleaved else (i, i + half) for i in range(half)]
    pairs += [(rotated + i, rotated + i + rest) for i in range(rest)]
    for (row, head, _), word in np.ndenumerate(words.astype(np.int64)):
        if word & 255:
            step = 2.0 ** ((word >> 8 & 15) - 7 + np.floor(np.log2(abs(float(scales[row, head])))))
            counts = [(word >> shift & 1023 ^ 512) - 512 for shift in (12, 22)]
            keys[row, head, pairs[(word & 255) - 1]] += step * np.array(counts)
