"""Runs a decoder: checks its input, cuts that into chunks, and attends inside each layer."""
