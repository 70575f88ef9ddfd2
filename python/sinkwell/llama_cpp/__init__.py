"""sinkwell's attention in llama-cpp-python."""

from ._install import install

__all__ = ["install"]
