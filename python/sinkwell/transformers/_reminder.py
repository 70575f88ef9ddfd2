"""Drops `generate`'s warning about the context length where streaming positions make it wrong."""

import logging
from contextvars import ContextVar

# Whether this thread's latest call of a decoder that has a SinkwellCache used streaming positions.
streamed: ContextVar[bool] = ContextVar("streamed", default=False)


def _is_true(record: logging.LogRecord) -> bool:
    return not (streamed.get() and "predefined maximum length" in record.getMessage())


logging.getLogger("transformers.generation.stopping_criteria").addFilter(_is_true)
