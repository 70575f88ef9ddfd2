"""Tries every causal-LM type of the installed transformers, as a small random model."""
