"""Writes a command's plot."""

import warnings
from pathlib import Path

from matplotlib.figure import Figure

from ..._output_file import replacing


def save(figure: Figure, path: Path) -> None:
    with warnings.catch_warnings(), replacing(path) as partial:
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a name in another script
        figure.savefig(partial)
