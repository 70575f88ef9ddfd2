"""Learns a model's layers, windows and rotation by watching it, and then puts it on trial."""
