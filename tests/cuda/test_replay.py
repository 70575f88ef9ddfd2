import emulated
import plain
import pytest
import torch

import sinkwell as sw

LAYERS = [
    sw.Layer(kv_heads=1, head_dim=64, window=40, sink_tokens=2, rope=sw.Rope()),
    sw.Layer(kv_heads=1, head_dim=64, storage="int8"),
]


def forward(step, x):
    return [sw.attention(step=step, layer=i, query=x, key=x, value=x) for i in range(2)]


def prompted(gpu, prompts):
    cache = sw.Cache(LAYERS, device=gpu)
    sequences = [cache.new_sequence() for _ in prompts]
    with cache.step(dict(zip(sequences, map(len, prompts), strict=True))) as step:
        forward(step, torch.cat(prompts))
    return cache, sequences


@pytest.fixture
def recorded(gpu):
    prompts = [torch.randn(count, 1, 64, device=gpu).bfloat16() for count in (62, 3)]
    cache, sequences = prompted(gpu, prompts)
    x = torch.zeros(2, 1, 64, dtype=torch.bfloat16, device=gpu)
    step = cache.step(dict.fromkeys(sequences, 1))
    recording = step.record()
    with emulated.captured() as launch:
        outs = forward(step, x)
    step.abort()
    return prompts, cache, sequences, x, outs, recording, launch


def test_a_graph_decodes_like_plain_steps_and_never_waits(gpu, recorded, record_waits):
    prompts, cache, sequences, x, outs, recording, launch = recorded
    other, twins = prompted(gpu, prompts)
    for count in (2, 2, 1, 2, 2):
        x.normal_()
        with record_waits() as waits, cache.step(dict.fromkeys(sequences[:count], 1)) as step:
            step.replay(recording, launch)
        assert not waits
        with other.step(dict.fromkeys(twins[:count], 1)) as step:
            expected = forward(step, x[:count])
        for out, plainly in zip(outs, expected, strict=True):
            assert plain.same_bits(out[:count].cpu(), plainly.cpu())
    assert [each.to_bytes() for each in sequences] == [each.to_bytes() for each in twins]


def test_an_error_in_the_launch_passes_through_and_aborts_the_step(recorded):
    _, cache, (first, _), _, _, recording, launch = recorded
    with pytest.raises(ZeroDivisionError), cache.step({first: 1}) as step:
        step.replay(recording, lambda: 1 / 0)
    assert first.length == 62
    step = cache.step({first: 1})
    with pytest.raises(sw.ArgumentError, match="must be a Recording"):
        step.replay(launch, recording)
    with pytest.raises(sw.ArgumentError, match="must be a function"):
        step.replay(recording, None)
    with pytest.raises(sw.StateError, match="another call is running"):
        step.replay(recording, step.commit)
