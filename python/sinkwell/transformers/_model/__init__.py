"""Reads a model: its layers, its family, its RoPE and the function that it computes."""
