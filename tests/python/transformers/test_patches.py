"""What the adapter wraps in transformers is as it expects, and is wrapped no sooner than needed."""

import importlib
import logging
import sys

import sinkwell
from sinkwell._patching import Target
from sinkwell.transformers import _patches
from targets import assert_unchanged, each_target
from transformers import AttentionInterface, AttentionMaskInterface


@each_target(_patches)
def test_the_hosts_function_is_there_with_the_same_parameters(target):
    assert_unchanged(target)


def test_an_import_wraps_only_the_check_that_would_refuse_continuous_batching(monkeypatch):
    changed = []
    monkeypatch.setattr(Target, "wrap", lambda target, *_: changed.append(target.name))
    monkeypatch.setattr(logging.Logger, "addFilter", lambda logger, _: changed.append(logger.name))
    for registry in (AttentionInterface, AttentionMaskInterface):
        monkeypatch.setattr(registry, "register", lambda *_: None)
    monkeypatch.delattr(sinkwell, "transformers")
    for name in [name for name in sys.modules if name.startswith("sinkwell.transformers")]:
        monkeypatch.delitem(sys.modules, name)
    importlib.import_module("sinkwell.transformers")
    assert changed == ["switch_to_cb_friendly_attn"]
