"""Usage: python -m sweep PAGE. It fails, and writes nothing, if a model is accepted but wrong."""

import sys
from pathlib import Path

from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from .judge import judge
from .page import page
from .settings import NOT_TRIED

verdicts, failures = {}, 0
for model_type in sorted(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.keys() - set(NOT_TRIED)):
    try:
        verdicts[model_type] = judge(model_type)
    except Exception as error:
        failures += 1
        print(f"{model_type}: {error!r}", file=sys.stderr)
if failures:
    sys.exit(f"{failures} types failed, or need settings for a small model.")
Path(sys.argv[1]).write_text(page(verdicts, sorted(NOT_TRIED)))
