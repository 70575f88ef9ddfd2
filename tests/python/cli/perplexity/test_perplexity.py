import re
from pydoc_data.topics import topics

import pytest
import torch

from transformers import AutoModelForCausalLM

TEXT = topics["types"][:5000]


def test_perplexity_equals_stock_across_chunks(sinkwell, tokenizer):
    ids = tokenizer(TEXT, return_tensors="pt").input_ids
    with torch.no_grad():
        expected = AutoModelForCausalLM.from_pretrained("llama")(ids, labels=ids).loss.exp()
    status, out, err = sinkwell("perplexity text --model llama --dtype f32 --window none")
    count, found = re.findall(r"[\d,.]+", out.replace(",", ""))[:2]
    assert (status, int(count)) == (0, ids.shape[1])
    assert float(found) == pytest.approx(float(expected), rel=1e-4)
    assert "100%" in err


def test_the_plot_shows_three_policies_and_the_files_name_as_it_is(sinkwell, workspace):
    name = "$\\frac$ [bold].txt"
    status, out, _ = sinkwell("perplexity --model llama --window 60 --plot plot.svg", name)
    drawing = (workspace / "plot.svg").read_text()
    assert status == 0
    assert name in drawing
    for label in ("4 sink tokens + window 60", "0 sink tokens + window 64", "no imposed window"):
        assert label in out
        assert label in drawing


def test_an_interrupted_plot_leaves_the_earlier_one(sinkwell, tmp_path, monkeypatch):
    def interrupted(_, path):
        path.write_text("half")
        raise KeyboardInterrupt

    (image := tmp_path / "plot.svg").write_text("earlier")
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", interrupted)
    assert sinkwell(f"perplexity text --model llama --max-tokens 9 --plot {image}")[0] == 130
    assert [each.read_text() for each in tmp_path.iterdir()] == ["earlier"]
