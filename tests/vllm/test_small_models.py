"""Each feature of attention, in a small random model, against transformers and the definition."""

import pytest
import torch
from vllm import SamplingParams

from models import FAMILY_SETTINGS, REAL_MODEL, random_ids, small_model
from vllm_calls import relative_error, requests, write_recording

SIZES = {"vocab_size": 128, "hidden_size": 64, "max_position_embeddings": 512}
# Small steps mix prefill with decode, and the blocks are few enough to be used again.
ENGINE = {
    "skip_tokenizer_init": True,
    "max_num_batched_tokens": 96,
    "max_model_len": 256,
    "kv_cache_memory_bytes": 2**20,
}
NGRAM = {"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_max": 2}
GEMMA4 = {
    **{key: FAMILY_SETTINGS["gemma3n_text"][key] for key in ("num_hidden_layers", "layer_types")},
    **{"sliding_window": 9, "num_kv_shared_layers": 2, "global_head_dim": 32},
    **{"vocab_size_per_layer_input": 128, "hidden_size_per_layer_input": 8},
}
GRANITE = {"sliding_window": 9, "layer_types": ["sliding_attention", "full_attention"]}
LLAMA4 = {"attention_chunk_size": 128, "moe_layers": [], "interleave_moe_layer_step": 9}
LLAMA4["attn_temperature_tuning"] = False  # as vLLM has it at a short context
HYBRID = {
    "layer_types": ["conv", "full_attention"],
    "block_auto_adjust_ff_dim": False,
    "conv_dim": 64,
}
HYBRID |= {"block_dim": 64, "block_ff_dim": 96, "intermediate_size": 96}
# For each case, the model's type, its settings, and the engine's.
CASES = {
    "llama": ("llama", {}, {}),
    "compiled": ("qwen3", {}, {"enforce_eager": False}),
    "small_blocks": ("qwen3", {}, {"block_size": 16}),
    "window_and_softcap": ("gemma2", FAMILY_SETTINGS["gemma2"], {}),
    "window_in_small_blocks": ("gemma2", FAMILY_SETTINGS["gemma2"], {"block_size": 16}),
    "sinks": ("granite_swa", GRANITE, {}),
    "alibi": ("bloom", {}, {}),
    "shared_layers": ("gemma4_text", GEMMA4, {}),
    "fast_prefill": ("gemma4_text", GEMMA4, {"kv_sharing_fast_prefill": True}),
    "chunked": ("llama4_text", FAMILY_SETTINGS["llama4_text"] | LLAMA4, {}),
    "recurrent_layers": ("lfm2", HYBRID, {}),
    "ngram_drafts": ("qwen3", {}, {"speculative_config": NGRAM}),
    "draft_model": ("qwen3", {}, {"speculative_config": {"num_speculative_tokens": 2}}),
}
# The most error of each type of cache, as in docs/guide/quantisation.md. e5m2 has a bit less.
ERRORS = {
    "auto": 6e-3,
    "fp8": 5e-2,
    "fp8_e5m2": 0.1,
    "int8_per_token_head": 2e-2,
    "int4_per_token_head": 0.16,
}


def saved(folder, model_type, **settings):
    model = small_model(model_type, **SIZES | settings)
    for name, weight in model.named_parameters():
        if name.endswith("sinks"):
            weight.data.normal_(2)
    model.save_pretrained(folder)
    return model


def generate(engine):
    """The last prompt comes later, and begins as the first does."""
    prompts = [random_ids(length)[0].tolist() for length in (150, 5, 70)]
    settings = SamplingParams(temperature=0, max_tokens=6, logprobs=0, detokenize=False)
    return [
        result
        for group in (prompts, [prompts[0][:140] + prompts[1] * 2])
        for result in engine.generate([{"prompt_token_ids": ids} for ids in group], settings)
    ]


@pytest.fixture
def record(request):
    wanted = request.config.getoption("--record")
    return write_recording if wanted else lambda name, calls: None


@pytest.mark.parametrize("case", CASES)
def test_vllm_gives_the_tokens_and_probabilities_of_transformers(
    case, start, watched, record, tmp_path
):
    model_type, settings, options = CASES[case]
    model = saved(tmp_path / "model", model_type, **settings)
    if case == "draft_model":
        saved(tmp_path / "draft", model_type, num_hidden_layers=1)
        drafting = {"method": "draft_model", "model": str(tmp_path / "draft")}
        options = {"speculative_config": options["speculative_config"] | drafting}

    results = generate(start(tmp_path / "model", **ENGINE | options))

    for result in results:
        output, prompt = result.outputs[0], result.prompt_token_ids
        with torch.no_grad():
            logits = model(torch.tensor([[*prompt, *output.token_ids]])).logits
        best = logits[0, len(prompt) - 1 : -1].log_softmax(-1).max(-1)
        assert list(output.token_ids) == best.indices.tolist()
        found = [
            each[id_].logprob for each, id_ in zip(output.logprobs, output.token_ids, strict=True)
        ]
        assert found == pytest.approx(best.values.tolist(), abs=1e-3)
    if case in ("llama", "small_blocks"):
        assert results[-1].num_cached_tokens == 128
    calls = watched()
    for each in requests(calls):
        assert relative_error(each.out, each.expected()) < 1e-5
        assert torch.equal(each.out, each.alone())
    if case not in ("compiled", "small_blocks"):
        record(case, calls)


@pytest.mark.parametrize("kind", ERRORS)
def test_each_type_of_cache_is_as_exact_as_it_should_be(kind, start, watched, record, tmp_path):
    # Weights so small give queries and keys of about unit size, which the bounds are for.
    saved(tmp_path, "mistral", head_dim=64, initializer_range=0.12)

    dtype = "bfloat16" if kind == "auto" else "float32"
    generate(start(tmp_path, **ENGINE, dtype=dtype, kv_cache_dtype=kind))

    calls = watched()
    found = list(requests(calls))
    outputs, expected = [each.out for each in found], [each.expected() for each in found]
    assert (
        ERRORS[kind] / 20 < relative_error(torch.cat(outputs), torch.cat(expected)) < ERRORS[kind]
    )
    if kind.startswith("fp8"):
        record(kind, calls)


def test_an_encoder_gives_the_embeddings_of_transformers(start, watched, record, tmp_path):
    from transformers import BertConfig, BertModel

    torch.manual_seed(0)
    layers = {"num_hidden_layers": 1, "num_attention_heads": 4, "intermediate_size": 64}
    model = BertModel(BertConfig(**SIZES, **layers, initializer_range=0.2)).eval()
    model.save_pretrained(tmp_path)
    prompts = [random_ids(length) for length in (70, 5)]
    engine = start(tmp_path, runner="pooling", tokenizer=REAL_MODEL)

    results = engine.embed([{"prompt_token_ids": ids[0].tolist()} for ids in prompts])

    for ids, result in zip(prompts, results, strict=True):
        first = model(ids).last_hidden_state[0, 0].detach()
        found = torch.tensor(result.outputs.embedding)
        torch.testing.assert_close(found, first / first.norm(), atol=1e-5, rtol=0)
    record("encoder", watched())


@pytest.mark.parametrize(
    ("model_type", "options", "named"),
    [
        ("deepseek_v3", {}, "latent attention"),
        ("qwen3", {"kv_cache_dtype": "turboquant_k8v4"}, "turboquant_k8v4"),
    ],
)
def test_what_is_lacking_is_declined_by_name_at_the_start(
    model_type, options, named, start, tmp_path
):
    saved(
        tmp_path,
        model_type,
        **FAMILY_SETTINGS[model_type] if not options else {"num_hidden_layers": 5},
    )
    with pytest.raises(ValueError, match=f"sinkwell does not support .*{named}"):
        start(tmp_path, **ENGINE | options)
