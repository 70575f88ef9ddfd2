"""The benchmark on a CUDA device."""
