"""Loads a transformers model's weights, for the command line and for a layer split."""

from typing import Any

from ._errors import ArgumentError


def load_pretrained(model_class: Any, name: str, **options: Any) -> Any:
    """`from_pretrained`, but it refuses a checkpoint whose gaps would be filled at random."""
    model, report = model_class.from_pretrained(name, output_loading_info=True, **options)
    if report["missing_keys"]:
        missing = min(report["missing_keys"])
        raise ArgumentError(f"cannot load the model {name}: its weights lack {missing}.")
    return model
