import re
from typing import get_args

import pytest
import torch

from models import random_ids, small_model
from sinkwell._layer import StorageName
from sinkwell.cli import main
from sinkwell.transformers import SinkwellCache
from transformers import AutoConfig


@pytest.fixture
def plan(tmp_path, capsys):
    """Plans for a folder that has only a config. Returns the status, the rows and all the text."""

    def run(config, flags=""):
        config = AutoConfig.for_model(config) if isinstance(config, str) else config
        config.save_pretrained(tmp_path)
        try:
            status = main(["plan", str(tmp_path), *flags.split()])
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        return status, [re.split(r"\s{2,}", line.strip()) for line in out.splitlines()], out + err

    return run


def cells(rows, name):
    return [row[1:] for row in rows if row[0].startswith(name)]


def number(rows, name):
    return int(cells(rows, name)[0][-1].replace(",", ""))


@pytest.mark.parametrize(
    ("model_type", "flags", "row"),
    [
        # 32 layers x 2,048 tokens x 32 heads x 256 channels.
        ("llama", "--storage f32", ["32 x 128", "32", "2.00 GiB"]),
        ("llama", "--storage f32,bf16", ["32 x 128", "32", "1.50 GiB"]),
        # 3 x 12 layers x (1,024 tokens + a fork's page of 64) x 12 heads x 128 channels x 2 bytes.
        ("gpt2", "--sequences 3 --storage f16", ["12 x 64", "12", "114.75 MiB"]),
        # 61 layers x 4,096 tokens x 576 channels x 2 bytes.
        ("deepseek_v3", "--storage bf16", ["latent of 576", "61", "274.50 MiB"]),
    ],
)
def test_full_layers_take_what_can_be_worked_out_on_paper(plan, model_type, flags, row):
    assert cells(plan(model_type, flags)[1], "full") == [row]


@pytest.mark.parametrize(
    ("model_type", "kinds"),
    [
        ("mistral", [("window 4,096", "8 x 128", "32")]),
        ("gpt_oss", [("window 128", "8 x 64", "18"), ("full", "8 x 64", "18")]),
        ("llama4", [("chunks of 8,192", "8 x 128", "36"), ("full", "8 x 128", "12")]),
        ("qwen3_next", [("not attention", "no keys", "36"), ("full", "2 x 256", "12")]),
        ("gemma3n", [("window 512", "2 x 256", "16"), ("window 512", "shared", "12")]),
    ],
)
def test_each_kind_of_layer_has_a_row(plan, model_type, kinds):
    status, rows, text = plan(model_type)
    assert status == 0
    assert set(kinds) <= {tuple(row[:3]) for row in rows}
    assert ("not counted" in text) == (model_type == "qwen3_next")


def test_each_storage_type_has_a_column(plan):
    rows, names = plan("mistral")[1], get_args(StorageName)
    assert cells(rows, "kind") == [["KV heads x size", "layers", *names]]
    for name, size in zip(names, cells(rows, "in bytes")[0], strict=True):
        pair = plan("mistral", f"--storage {name},{name}")[1]
        assert (cells(pair, "kind")[0][-1], cells(pair, "in bytes")) == (f"{name},{name}", [[size]])


@pytest.mark.parametrize("context", ["128k", "128K", "131,072"])
def test_a_config_file_and_a_context_as_people_write_it(tmp_path, capsys, context):
    AutoConfig.for_model("llama").to_json_file(file := tmp_path / "llama.json")
    assert main(["plan", str(file), "--context", context, "--storage", "f16"]) == 0
    # 32 layers x 131,072 tokens x 32 heads x 256 channels x 2 bytes.
    assert "64.00 GiB" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"model_type": "llama",\n}', "line 2 column 1"),
        ('{"model_type": "llama", "hidden_size": "big"}', "'big'"),
        ('{"hidden_size": 64}', "model_type"),
    ],
)
def test_a_config_that_cannot_be_read_keeps_its_cause(tmp_path, capsys, text, words):
    (tmp_path / "config.json").write_text(text)
    assert main(["plan", str(tmp_path / "config.json")]) == 1
    assert words in capsys.readouterr().err


def test_an_imposed_window_leaves_narrower_windows_and_chunks_alone(plan):
    for model_type, own in (("gpt_oss", "window 128"), ("llama4", "chunks of 8,192")):
        rows = plan(model_type, "--window 1000 --sink-tokens 8")[1]
        assert [row[0] for row in rows[4:7]] == [own, "8 sink tokens + window 1,000", "total"]


@torch.no_grad()
def test_a_real_cache_runs_in_the_planned_bytes_and_with_the_planned_forward(plan):
    model = small_model("qwen2", use_sliding_window=True, sliding_window=9, max_window_layers=1)
    flags = "--context 3000 --sequences 2 --window 100 --storage f32"
    planned = number(plan(model.config, flags)[1], "in bytes")
    budget = planned // 2
    longest = number(plan(model.config, f"{flags} --max-bytes {budget}")[1], "longest forward")
    assert 0 < longest < 512

    def peak(**limits):
        cache, sizes = SinkwellCache(model, window=100, **limits), []
        with model.model.norm.register_forward_hook(lambda *_: sizes.append(cache.bytes_in_use)):
            model(random_ids(3000, rows=2), cache=cache)
        return max(sizes)

    # For each layer and sequence, the plan has a page of 16 KiB for rounding and one for a fork.
    assert planned - 2 * 2 * 2 * 2**14 <= peak(max_bytes=planned) <= planned
    assert peak(max_forward=longest) <= budget


@pytest.mark.parametrize(("budget", "answer"), [("1GiB", "2,048"), ("1GB", "none fits")])
def test_a_budget_is_read_in_binary_or_decimal_units(plan, budget, answer):
    rows = plan("llama", f"--storage bf16 --max-bytes {budget}")[1]
    assert cells(rows, "longest forward") == [[answer]]


@pytest.mark.parametrize(
    ("model_type", "flags", "words"),
    [
        ("mamba", "", "'mamba' are not known"),
        ("granitemoehybrid", "", "no attention layers"),
        ("llama", "--sink-tokens 4", "needs a window"),
        ("llama", "--max-bytes 2parsecs", "not a size"),
        ("llama", "--storage f32,f16,f16", "KEYS,VALUES"),
        ("llama", "--storage f32,", "KEYS,VALUES"),
        ("llama", "--context 0", "--context"),
        ("llama", f"--context {2**40} --sequences {2**40}", "bytes"),
        ("mistral", "--window 5000", "at most 4096"),
    ],
)
def test_a_mistake_gets_one_clear_line(plan, model_type, flags, words):
    status, rows, text = plan(model_type, flags)
    assert status in (1, 2)
    assert (rows, text.count("\n")) == ([], 1)
    assert words in text
