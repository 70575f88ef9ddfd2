"""A transformers model on a GPU, against its own eager attention on the CPU."""

import copy

import pytest
import torch
from gpu_models import (
    GREEDY,
    assert_close,
    assert_generated_by,
    left_padded,
    new_cache,
    on,
    stock_logits,
    tiny_model,
)

import sinkwell as sw
from media_models import media_inputs, media_model
from models import continuous_texts, random_ids, small_model, tokens_read
from sinkwell.transformers import SinkwellAssistant, SinkwellCache, SinkwellPrefixes
from sweep import small_models
from transformers import AutoModelForSeq2SeqLM

IDS = random_ids(12)


@pytest.mark.parametrize(
    "model_type",
    ["llama", "gemma2", "gemma3n_text", "gpt_oss", "gpt2", "qwen3_next", "deepseek_v3"],
)
def test_a_padded_batch_is_read_in_chunks_and_continued(gpu, model_type):
    reference = tiny_model(model_type)
    model, ids = on(gpu, reference), random_ids(11, rows=2)
    mask = left_padded(ids, 0, 3)
    cache = new_cache(model, max_forward=8)
    output = model.generate(
        ids.to(gpu), attention_mask=mask.to(gpu), cache=cache, max_new_tokens=3, **GREEDY
    )
    assert output.logits[0].device == gpu
    assert_generated_by(reference, output, mask)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_cache_needs_no_option_and_stores_the_models_dtype(gpu, dtype):
    reference = small_model(initializer_range=0.05).to(dtype)
    model = copy.deepcopy(reference).to(gpu)
    found = model(IDS.to(gpu), cache=SinkwellCache(model)).logits
    assert found.dtype == dtype
    assert_close(found.float(), reference.float()(IDS).logits)


def test_streaming_has_the_logits_of_the_cpu(gpu):
    reference = tiny_model()
    model = on(gpu, reference)
    ours, theirs = (new_cache(each, sink_tokens=2, window=5) for each in (model, reference))
    for piece in IDS.split([10, 1, 1], 1):
        assert_close(model(piece.to(gpu), cache=ours).logits, reference(piece, cache=theirs).logits)


def test_a_model_that_needs_a_trial_has_it_on_its_gpu(gpu):
    reference = small_model("olmo2", num_hidden_layers=1)
    model = on(gpu, reference)
    assert_close(model(IDS.to(gpu), cache=new_cache(model)).logits, reference(IDS).logits)


def test_inputs_may_stay_on_the_host_and_the_gpu_may_be_the_default(gpu):
    reference, mask = tiny_model(), left_padded(IDS, 2)
    model = on(gpu, reference)
    on_host = model.generate(
        IDS, attention_mask=mask, cache=new_cache(model), max_new_tokens=2, **GREEDY
    )
    assert_generated_by(reference, on_host, mask)
    torch.set_default_device(gpu)
    try:
        cache = new_cache(model)
        for _ in range(2):
            output = model.generate(IDS.to(gpu), cache=cache, max_new_tokens=2, **GREEDY)
    finally:
        torch.set_default_device(None)
    assert_generated_by(reference, output)


def test_each_beam_has_the_score_of_its_own_text(gpu):
    reference = tiny_model()
    model = on(gpu, reference)
    read = tokens_read(model)
    beams = {"num_beams": 3, "num_return_sequences": 3, "length_penalty": 0, "output_scores": True}
    output = model.generate(
        IDS.to(gpu), cache=new_cache(model), max_new_tokens=4, **beams, **GREEDY
    )
    text = output.sequences.cpu()
    scores = stock_logits(reference, text)[:, -5:-1].log_softmax(2).gather(2, text[:, -4:, None])
    assert_close(output.sequences_scores / 4, scores.mean((1, 2)))
    assert read == [12, 3, 3, 3]


@pytest.mark.parametrize("drafter", ["lookup", "stock", "bounded"])
def test_drafts_do_not_change_the_logits(gpu, drafter):
    reference, ids = tiny_model(), IDS[:, :5].repeat(1, 2)
    model, draft = on(gpu, reference), on(gpu, tiny_model(num_hidden_layers=1))
    draft.generation_config.update(num_assistant_tokens=2, assistant_confidence_threshold=0)
    options = {
        "lookup": {"prompt_lookup_num_tokens": 2},
        "stock": {"assistant_model": draft},
        "bounded": {"assistant_model": SinkwellAssistant(draft, storage="f16")},
    }[drafter]
    read, mask = tokens_read(model), left_padded(ids, 1)
    options |= {"attention_mask": mask.to(gpu), "cache": new_cache(model)}
    output = model.generate(ids.to(gpu), max_new_tokens=4, **options, **GREEDY)
    assert_generated_by(reference, output, mask)
    assert read[0] == 9 + 2


def test_a_tree_and_a_fork_remember_their_own_tokens(gpu):
    reference = tiny_model()
    model = on(gpu, reference)
    cache = new_cache(model)
    model(IDS[:, :6].to(gpu), cache=cache)
    fork = copy.copy(cache)
    with cache.drafts(sw.Tree([-1, 0, 0])) as drafts:
        nodes = IDS[:, [6, 0, 7]].to(gpu)
        logits = model(nodes, position_ids=drafts.positions, cache=cache).logits
        drafts.accept([0, 2])
    fork.crop(-2)
    model(IDS[:, :3].to(gpu), cache=fork)
    assert_close(logits[:, [0, 2]], reference(IDS).logits[:, 6:8])
    assert cache.align(IDS.to(gpu)) == 8
    assert fork.align(torch.cat([IDS[:, :4], IDS], 1)) == 7
    assert_close(model(IDS[:, 8:].to(gpu), cache=cache).logits, reference(IDS).logits[:, 8:])


@pytest.mark.parametrize("embedded", [False, True])
def test_generate_reads_only_what_the_cache_has_not_seen(gpu, embedded):
    reference = tiny_model()
    model = on(gpu, reference)
    cache, ids = new_cache(model), IDS.to(gpu)
    for piece in ids[:, :9].split([7, 1, 1], 1):
        given = {"inputs_embeds": model.model.embed_tokens(piece)} if embedded else {}
        model(**given or {"input_ids": piece}, cache=cache)
    read = tokens_read(model)
    assert_generated_by(reference, model.generate(ids, cache=cache, max_new_tokens=1, **GREEDY))
    assert read[-1] == 3


@pytest.mark.parametrize("model_type", ["llama", "qwen3_next"])
def test_a_prefix_is_found_again(gpu, model_type):
    reference = tiny_model(model_type)
    model, ids = on(gpu, reference), IDS.to(gpu)
    prefixes = SinkwellPrefixes(new_cache(model))
    cache = prefixes.lookup(ids[:, :8])
    model(ids[:, :8], cache=cache)
    assert prefixes.insert(cache)
    cache = prefixes.lookup(ids)
    assert cache.get_seq_length() == 8
    assert_generated_by(reference, model.generate(ids, cache=cache, max_new_tokens=2, **GREEDY))


def test_a_prefix_spills_to_the_host_and_comes_back_with_the_same_bits(gpu):
    model, ids = on(gpu, tiny_model()), IDS.to(gpu)
    prefixes = SinkwellPrefixes(new_cache(model), stores=[sw.MemoryStore(1 << 24)], timeout=100)
    cache = prefixes.lookup(ids[:, :8])
    model(ids[:, :8], cache=cache)
    prefixes.insert(cache)
    prefixes.clear()
    hit = prefixes.lookup(ids)
    assert (hit.get_seq_length(), prefixes.stats()["store_hits"]) == (8, 1)
    assert torch.equal(*(model(ids[:, 8:], cache=each).logits.cpu() for each in (hit, cache)))


def test_a_cache_follows_a_model_that_has_moved(gpu):
    reference, model = tiny_model(), tiny_model()
    cache = new_cache(model)
    model(IDS[:, :8], cache=cache)
    model.to(gpu)
    with pytest.raises(sw.StateError, match="have moved"):
        model(IDS[:, 8:].to(gpu), cache=cache)
    output = model.generate(IDS.to(gpu), cache=cache, max_new_tokens=2, **GREEDY)
    assert_generated_by(reference, output)
    with pytest.raises(sw.StateError, match="cannot be offloaded"):
        cache.offload(0)


def test_a_mask_and_positions_on_the_gpu_are_honoured_or_refused(gpu):
    reference, ids = tiny_model(), random_ids(6, rows=2)
    model, mask = on(gpu, reference), torch.ones_like(ids)
    cache = new_cache(model)
    model(ids[:, :4].to(gpu), cache=cache)

    def step(column, **given):
        given = {name: tensor.to(gpu) for name, tensor in given.items()}
        return model(ids[:, column, None].to(gpu), cache=cache, **given).logits

    with pytest.raises(sw.ArgumentError, match="changes the padding"):
        step(4, attention_mask=left_padded(ids, 0, 1)[:, :5])
    with pytest.raises(sw.ArgumentError, match="row 1 at 9, but it comes at 4"):
        step(4, position_ids=torch.tensor([[4], [9]]))
    mask[1, 4] = 0
    step(4, attention_mask=mask[:, :5])
    assert_close(step(5, attention_mask=mask), stock_logits(reference, ids, mask)[:, 5:])


def test_a_write_that_pytorch_does_not_count_is_noticed_some_steps_later(gpu):
    model = on(gpu, tiny_model(num_hidden_layers=1))
    cache = new_cache(model)

    def decode(steps):
        for _ in range(steps):
            model(IDS[:, :1], cache=cache)
            torch.get_device_module(gpu).synchronize()

    decode(2)
    model.model.layers[0].self_attn.k_proj.weight.data.mul_(2)
    with pytest.raises(sw.StateError, match="the weights differ"):
        decode(17)


def test_a_model_on_no_device_is_refused():
    with pytest.raises(sw.DeviceError, match=r"is on meta\. Move it to the cpu, to cuda or to xpu"):
        SinkwellCache(tiny_model().to("meta"))


@pytest.mark.parametrize("model_type", ["llama", "gpt_oss"])
def test_continuous_batching_picks_the_likeliest_tokens(gpu, record_waits, model_type):
    reference = tiny_model(model_type, initializer_range=0.1)
    model = on(gpu, reference).half()
    model.set_attn_implementation("sinkwell")
    prompts = [random_ids(length)[0].tolist() for length in (3, 12)]
    SinkwellCache(model)  # for the probe, which waits
    with record_waits() as waits:
        texts = continuous_texts(model, prompts, 3)
    assert waits.ours() == []
    for prompt, new in zip(prompts, texts, strict=True):
        logits = reference(torch.tensor([prompt + new])).logits[0, -4:-1]
        assert_close(logits[range(3), new], logits.amax(1))


@pytest.mark.parametrize("model_type", ["gemma3", "qwen3_vl"])
def test_an_image_is_read_and_the_text_goes_on(gpu, model_type):
    reference = media_model(model_type)
    model, inputs = on(gpu, reference), media_inputs(reference, [2, "cat", 3])
    expected = reference(**inputs).logits
    there = {name: each.to(gpu) for name, each in media_inputs(reference, [2, "cat", 2]).items()}
    cache = new_cache(model)
    assert_close(model(**there, cache=cache).logits, expected[:, :-1])
    assert_close(model(inputs["input_ids"][:, -1:].to(gpu), cache=cache).logits, expected[:, -1:])


@pytest.mark.parametrize("by_name", [False, True])
def test_a_model_with_an_encoder_decodes(gpu, by_name):
    reference = small_models.small_model("bart", AutoModelForSeq2SeqLM, decoder_layers=1)
    model, ids = on(gpu, reference), random_ids(5, rows=2)
    call = {"input_ids": ids, "attention_mask": left_padded(ids, 0, 2), "decoder_input_ids": ids}
    expected = reference(**call).logits
    model.set_attn_implementation("sinkwell" if by_name else "eager")
    call = {name: each.to(gpu) for name, each in call.items()}
    assert_close(model(**call, cache=None if by_name else new_cache(model)).logits, expected)
