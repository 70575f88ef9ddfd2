"""Gives public classes their public names."""

import sys


def publish(module_name: str) -> None:
    """Has reprs, tracebacks and pickles name this module, so that private ones are free to move."""
    module = sys.modules[module_name]
    for name in module.__all__:
        if isinstance(member := getattr(module, name), type):
            member.__module__ = module_name
