"""Importing this makes a process that holds PyTorch and transformers quicker at running tests."""

import ctypes
import gc
import platform

# Those libraries are a million objects, and each full collection would walk them all again.
gc.set_threshold(100_000, 20, 100)
if platform.libc_ver()[0] == "glibc":
    # A model's activations then reuse the heap, in place of faulting in a new mapping each.
    M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
    ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 2**25)
    ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, 2**28)
