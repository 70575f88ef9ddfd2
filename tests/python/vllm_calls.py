"""vLLM's calls of the back end, as tests/vllm records them, and what each should give."""

import json
import pickle
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import torch

import sinkwell as sw

RECORDINGS = Path(__file__).parents[1] / "fixtures" / "vllm"
STORAGES = {"float32": "f32", "float16": "f16", "bfloat16": "bf16"}


def read_watched(path):
    """Each call as (the layer's name, the layer, the call), with its tensors."""
    with path.open("rb") as file:
        while file.peek(1):
            yield pickle.load(file)


def write_recording(name, calls):
    """Keeps the numbers, and of the tensors only how many tokens they have."""
    layers = {name: layer for name, layer, _ in calls}
    lines = [json.dumps(layers, default=torch.Tensor.tolist)]
    for layer, _, call in calls:
        numbers = {key: value for key, value in call.items() if not torch.is_tensor(value)}
        tokens = len(call["query"] if "query" in call else call["key"])
        lines.append(json.dumps([layer, numbers | {"tokens": tokens}], separators=(",", ":")))
    RECORDINGS.mkdir(exist_ok=True)
    (RECORDINGS / f"{name}.jsonl").write_text("\n".join(lines) + "\n")


def read_recording(name):
    layers, *calls = map(json.loads, (RECORDINGS / f"{name}.jsonl").read_text().splitlines())
    return layers, calls


@dataclass
class Request:
    """One request's part of a call. Its keys and values are all of them, from position 0."""

    layer: dict
    query: torch.Tensor
    key: torch.Tensor
    value: torch.Tensor
    out: torch.Tensor
    causal: bool
    batch: int

    def option(self, name):
        return self.layer["arguments"].get(name)

    def expected(self):
        """From the definition, in float64."""
        group = self.query.shape[1] // self.key.shape[1]
        key, value = (x.double().repeat_interleave(group, 1) for x in (self.key, self.value))
        scores = torch.einsum("qhd,khd->hqk", self.query.double(), key) * self.option("scale")
        if cap := self.option("logits_soft_cap"):
            scores = cap * torch.tanh(scores / cap)
        age = torch.arange(len(key) - len(self.query), len(key))[:, None] - torch.arange(len(key))
        if (slopes := self.option("alibi_slopes")) is not None:
            scores -= torch.as_tensor(slopes)[:, None, None] * age.abs()
        hidden = (age.abs() >= (self.option("sliding_window") or 2**40)) | (self.causal & (age < 0))
        weights = scores.masked_fill(hidden, -torch.inf).exp()
        total = weights.sum(-1, keepdim=True)
        if (sinks := self.option("sinks")) is not None:
            total += torch.as_tensor(sinks).detach().double().exp()[:, None, None]
        return torch.einsum("hqk,khd->qhd", (weights / total).nan_to_num(), value)

    def alone(self):
        """What a `Cache` of its own gives, which is told the whole history in one step."""
        kind = self.option("kv_cache_dtype").split("_")[0]
        layer = sw.Layer(
            kv_heads=self.key.shape[1],
            head_dim=self.key.shape[2],
            value_dim=self.value.shape[2],
            window=self.option("sliding_window"),
            storage=STORAGES.get(self.layer["dtype"], kind),
        )
        cache = sw.Cache([layer], max_forward=len(self.key))
        sequence, past = cache.new_sequence(), len(self.key) - len(self.query)
        if past:
            with cache.step({sequence: past}) as step:
                step.store(0, key=self.key[:past], value=self.value[:past])
        numbers = {name: self.option(name) for name in ("sinks", "alibi_slopes")}
        with cache.step({sequence: len(self.query)}) as step:
            return sw.attention(
                step=step,
                layer=0,
                query=self.query,
                key=self.key[past:],
                value=self.value[past:],
                scale=self.option("scale"),
                softcap=self.option("logits_soft_cap") or None,
                **{n: torch.as_tensor(x).detach() for n, x in numbers.items() if x is not None},
            )


def requests(calls):
    """Follows the slots that the calls write, and gives each request that they attend for."""
    held = {}
    for name, layer, call in calls:
        owner = layer["arguments"].get("kv_sharing_target_layer_name") or name
        slots = held.setdefault(owner, {})
        if "slots" in call:
            slots |= zip(call["slots"], zip(call["key"], call["value"], strict=True), strict=False)
            continue
        for row, (first, end) in enumerate(pairwise(call["offsets"])):
            if first == end:
                continue
            if "key" in call:
                history = call["key"][first:end], call["value"][first:end]
            else:
                history = _history(slots, layer, call["table"][row], call["lengths"][row])
            query, out = call["query"][first:end], call["out"][first:end]
            yield Request(layer, query, *history, out, call["causal"], len(call["lengths"]))


def _history(slots, layer, blocks, length):
    """A block that a window has given up holds zeros."""
    size = layer["view"][0][2]
    blank = [torch.zeros_like(x) for x in next(iter(slots.values()))]
    rows = [slots.get(blocks[p // size] * size + p % size, blank) for p in range(length)]
    return [torch.stack(column) for column in zip(*rows, strict=True)]


def relative_error(found, expected):
    return float((found.double() - expected).norm() / expected.norm())
