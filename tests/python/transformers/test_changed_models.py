"""Keys serve only the weights and adapters that made them."""

import contextlib
import hashlib
import json
import pickle

import accelerate
import pytest
import torch
from peft import AdaptionPromptConfig, LoraConfig, PrefixTuningConfig, VeraConfig, get_peft_model
from peft.helpers import rescale_adapter_scale

import sinkwell as sw
from models import assert_close, family_model, random_ids, small_model
from sinkwell.transformers import SinkwellCache, SinkwellPrefixes

IDS = random_ids(40)
LOGITS = {"max_new_tokens": 3, "return_dict_in_generate": True, "output_logits": True}


def lora(**settings):
    return LoraConfig(
        **{"target_modules": ["k_proj", "v_proj"], "r": 4, "init_lora_weights": False} | settings,
        task_type="CAUSAL_LM",
    )


def adapted():
    model = get_peft_model(small_model(), lora(), "legal")
    model.add_adapter("medical", lora())
    return model.eval()


def warm(model, **call):
    cache = SinkwellCache(model)
    model(IDS[:, :30], cache=cache, **call)
    return cache


def key_weight(model):
    return model.get_base_model().model.layers[0].self_attn.k_proj.base_layer.weight


def train(model):
    with torch.enable_grad():
        model(IDS, labels=IDS).loss.backward()
    torch.optim.SGD([p for p in model.parameters() if p.requires_grad], lr=1.0).step()


CHANGES = {
    "another adapter": (lambda m: m.set_adapter("medical"), "'legal'.* the adapter 'medical'"),
    "both adapters": (lambda m: m.base_model.set_adapter(["legal", "medical"]), "and 'medical'"),
    "no adapter": (lambda m: m.disable_adapter(), "runs with no adapter"),
    "its scale": (lambda m: rescale_adapter_scale(m, 0.5), "scale of the adapter 'legal'"),
    "a step of training": (train, "weights or the scale of the adapter 'legal'"),
    "a merge": (lambda m: m.merge_adapter(["medical"]), "adapter"),
    "a weight's data": (lambda m: key_weight(m).data.mul_(1.5), "the weights differ"),
    "one number": (lambda m: key_weight(m)[9, 9].add_(3), "the weights differ"),
}


@pytest.mark.parametrize("name", CHANGES)
def test_no_way_of_reusing_keys_survives_a_change(name, tmp_path):
    model, (change, words) = adapted(), CHANGES[name]
    prefixes = SinkwellPrefixes(SinkwellCache(model))
    cache = prefixes.lookup(IDS)
    model(IDS[:, :30], cache=cache)
    others = [warm(model) for _ in range(2)]
    context = change(model)
    with context if hasattr(context, "__enter__") else contextlib.nullcontext():
        with pytest.raises(sw.StateError, match=words):
            model(IDS[:, 30:31], cache=cache)
        # What is stored now is still known to be of the earlier function.
        cache.save(tmp_path / "cache")
        with pytest.raises(sw.FormatError, match=words):
            others[0].load(tmp_path / "cache")
        with pytest.raises(sw.FormatError, match=words):
            model(IDS[:, 30:], cache=pickle.loads(pickle.dumps(cache)))
        assert prefixes.insert(cache)
        assert prefixes.lookup(IDS).get_seq_length() == others[0].align(IDS) == 0
        for each, mode in ((cache, {}), (others[1], {"prompt_lookup_num_tokens": 2})):
            found = model.generate(IDS, cache=each, **LOGITS, **mode)
            assert_close(found.logits, model.generate(IDS, **LOGITS).logits)


def test_one_number_that_no_sample_meets_is_noticed_in_memory():
    model = small_model(vocab_size=1000)
    cache = warm(model)
    model.get_input_embeddings().weight[0, 30] += 1
    assert cache.align(IDS) == 0


def test_keys_serve_again_once_their_adapter_is_back_whatever_else_is_loaded(tmp_path):
    model = adapted()
    prefixes = SinkwellPrefixes(SinkwellCache(model))
    cache = prefixes.lookup(IDS)
    model(IDS[:, :30], cache=cache)
    model.set_adapter("medical")
    prefixes.insert(cache)
    cache.save(tmp_path / "cache")
    model.add_adapter("unused", lora())
    model.set_adapter("legal")
    renamed = get_peft_model(small_model(), lora(), "renamed").eval()
    loaded = SinkwellCache(renamed)
    loaded.load(tmp_path / "cache")
    expected = model(IDS).logits[:, 30:]
    for reader, each in ((model, cache), (model, prefixes.lookup(IDS)), (renamed, loaded)):
        assert_close(reader(IDS[:, 30:], cache=each).logits, expected)


def test_adapters_that_come_after_the_cache_count_while_they_are_enabled():
    model = small_model()
    cache, expected = warm(model), model(IDS).logits[:, 30:]
    model.add_adapter(lora(modules_to_save=["embed_tokens"]), "late")
    with pytest.raises(sw.StateError, match="ran with no adapter"):
        model(IDS[:, 30:], cache=cache)
    model.disable_adapters()
    assert_close(model(IDS[:, 30:], cache=cache).logits, expected)


def test_an_adapter_may_be_chosen_for_one_call_of_one_row():
    model, call = adapted(), {"adapter_names": ["medical"], **LOGITS}
    found = model.generate(IDS, cache=warm(model), **call)
    assert_close(found.logits, model.generate(IDS, **call).logits)
    with pytest.raises(sw.ArgumentError, match="adapter_names"):
        model(IDS.repeat(2, 1), adapter_names=["legal", "medical"], cache=SinkwellCache(model))


def test_activated_lora_is_never_resumed_or_chunked():
    start = IDS[0, 20:23].tolist()
    model = get_peft_model(small_model(), lora(alora_invocation_tokens=start)).eval()
    call = {"input_ids": IDS, **LOGITS}
    assert_close(model.generate(**call, cache=warm(model)).logits, model.generate(**call).logits)
    # With only a part of its invocation the adapter is off, though the texts begin alike.
    cache, shorter = warm(model), {"input_ids": IDS[:, :22], **LOGITS}
    assert_close(model.generate(**shorter, cache=cache).logits, model.generate(**shorter).logits)
    with pytest.raises(sw.ArgumentError, match="max_forward=40"):
        model(IDS, cache=SinkwellCache(model, max_forward=16))


def test_prefix_tuning_is_refused():
    model = get_peft_model(
        small_model(), PrefixTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    )
    with pytest.raises(sw.ArgumentError, match="prefix tuning"):
        SinkwellCache(model)


def test_an_adaption_prompt_cannot_stream():
    config = AdaptionPromptConfig(task_type="CAUSAL_LM", adapter_len=2, adapter_layers=1)
    with pytest.raises(sw.ArgumentError, match="adaption prompt"):
        SinkwellCache(get_peft_model(small_model(head_dim=12), config), window=8)


def assert_reads_afresh(model, cache, **options):
    expected = model.generate(IDS, cache=SinkwellCache(model, **options), **LOGITS).logits
    assert all(map(torch.equal, model.generate(IDS, cache=cache, **LOGITS).logits, expected))


def other_rope(model):
    model.model.rotary_emb = small_model(rope_theta=50.0).model.rotary_emb


def one_row_assigned(model):
    table = model.get_input_embeddings().weight.clone()
    table[IDS[0, 5], 1:] += 1
    model.load_state_dict({"model.embed_tokens.weight": table}, strict=False, assign=True)


@pytest.mark.parametrize(
    ("make", "change"),
    [
        (small_model, lambda m: m.model.rotary_emb.inv_freq.mul_(0.5)),
        (small_model, other_rope),
        (small_model, one_row_assigned),
        (lambda: small_model().bfloat16(), lambda m: m.float()),
        (lambda: family_model("mistral"), lambda m: setattr(m.config, "sliding_window", 5)),
        (lambda: get_peft_model(small_model(), lora(lora_dropout=0.5)).train(), lambda m: m.eval()),
    ],
)
def test_buffers_windows_dtypes_and_dropout_are_followed_too(make, change):
    model = make()
    options = {} if model.config.model_type == "mistral" else {"window": 64}
    cache = SinkwellCache(model, **options)
    model(IDS[:, :30], cache=cache)
    change(model)
    assert_reads_afresh(model, cache, **options)
    assert_close(model(IDS, cache=SinkwellCache(model, **options)).logits, model(IDS).logits)


def offloaded(variant, folder):
    model = small_model()
    model.model.layers[0].mlp.up_proj.weight.mul_(1 + variant)
    return accelerate.disk_offload(model, folder / str(variant), execution_device="cpu")


def packed(variant, _):
    model = small_model()
    model.model.layers[0].mlp.up_proj.weight.mul_(1 + variant)
    return torch.ao.quantization.quantize_dynamic(model, {torch.nn.Linear})


def with_router_bias(variant, _):
    experts = {"n_routed_experts": 4, "n_group": 1, "topk_group": 1, "num_experts_per_tok": 2}
    model = family_model("deepseek_v3", first_k_dense_replace=0, moe_intermediate_size=8, **experts)
    model.model.layers[0].mlp.gate.e_score_correction_bias[0] += variant
    return model


def with_vera(variant, _):
    config = VeraConfig(target_modules=["v_proj"], r=4, projection_prng_key=variant)
    return get_peft_model(small_model(), config).eval()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("make", [offloaded, packed, with_router_bias, with_vera])
def test_a_file_knows_the_weights_that_are_not_among_the_parameters(make, tmp_path):
    warm(make(0, tmp_path)).save(tmp_path / "cache")
    same = make(0, tmp_path)
    cache = SinkwellCache(same)
    cache.load(tmp_path / "cache")
    same(IDS[:, 30:], cache=cache)
    assert cache.align(IDS) == 39
    with pytest.raises(sw.FormatError, match="weights"):
        SinkwellCache(make(1, tmp_path)).load(tmp_path / "cache")


@pytest.mark.parametrize(
    "settings", [{"target_parameters": ["experts.gate_up_proj"]}, {"trainable_token_indices": [3]}]
)
def test_adapters_that_rearrange_the_model_as_it_runs_are_no_change(settings):
    model = get_peft_model(family_model("mixtral"), lora(**settings)).eval()
    cache = warm(model)
    model(IDS[:, 30:35], cache=cache)
    assert cache.align(IDS) == 35
    assert_close(model(IDS[:, 35:], cache=cache).logits, model(IDS).logits[:, 35:])


def as_the_first_release_saves(model, path):
    """Its record has one digest of all weights, and nothing on adapters."""
    warm(model).save(path)
    info = sw.inspect_saved(path)
    record = json.loads(info.metadata["transformers"])
    del record["adapters"], record["adapter_names"], record["buffers"]
    decoder = (model.get_base_model() if hasattr(model, "peft_config") else model).model
    samples = [w.flatten()[:: w.numel() // 4096 | 1].numpy() for w in decoder.parameters()]
    record["weights"] = hashlib.sha256(b"".join(each.tobytes() for each in samples)).hexdigest()
    sequence = sw.Cache(info.layers, rewind=64).load(path)
    sequence.save(path, metadata={"transformers": json.dumps(record)})


@pytest.mark.filterwarnings("error:load")
@pytest.mark.parametrize("make", [small_model, adapted])
def test_a_file_of_the_first_release_loads_and_says_if_its_adapter_is_unknown(make, tmp_path):
    as_the_first_release_saves(make(), tmp_path / "cache")
    model = make()
    cache = SinkwellCache(model)
    with pytest.warns(match="which of") if make is adapted else contextlib.nullcontext():
        assert cache.load(tmp_path / "cache") == 30
    assert_close(model(IDS[:, 30:], cache=cache).logits, model(IDS).logits[:, 30:])
    next(model.parameters()).mul_(2)
    with pytest.raises(sw.FormatError, match="the weights differ"):
        cache.load(tmp_path / "cache")
