"""Answers the calls of transformers: a forward, `generate` and continuous batching."""
