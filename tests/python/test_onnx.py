"""The conformance cases of ONNX's Attention operator, with all their visibility put into masks."""

import importlib

import numpy as np
import onnx
import pytest
import torch
from onnx.backend.test.case import node as node_cases

from sinkwell import borrowed

INPUTS = ("q", "k", "v", "mask", "past_key", "past_value", "lengths")


def attention_cases():
    # collect_testcases would first build the cases of every other operator, which takes long.
    importlib.import_module("onnx.backend.test.case.node.attention")
    return [
        case
        for case in node_cases._NodeTestCases
        if [node.op_type for node in case.model.graph.node] == ["Attention"]
    ]


CASES = attention_cases()


def tensor(array):
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.astype(np.float32)).bfloat16()
    return torch.from_numpy(array.copy())


def token_major(x, heads):
    """[batch, tokens, heads, dim], from [batch, heads, tokens, dim] or [batch, tokens, all]."""
    return x.transpose(1, 2) if x.ndim == 4 else x.unflatten(2, (heads, -1))


def full_mask(given, attributes, batch, queries, keys, past):
    """[batch, queries, heads or 1, keys]"""
    lengths = given.get("lengths", torch.full((batch,), keys)).view(-1, 1, 1, 1)
    offset = lengths - queries if "lengths" in given else past
    distance = torch.arange(queries)[:, None] + offset - torch.arange(keys)
    seen = (torch.arange(keys) < lengths).expand(batch, 1, queries, keys)
    left = attributes.get("left_window_size", -1)
    right = 0 if attributes.get("is_causal") else attributes.get("right_window_size", -1)
    seen = seen & ((left < 0) | (distance <= left)) & ((right < 0) | (-distance <= right))
    if (mask := given.get("mask")) is not None:
        hidden = False if mask.dtype == torch.bool else -torch.inf
        mask = torch.nn.functional.pad(mask, (0, keys - mask.shape[-1]), value=hidden)
        seen = torch.where(seen, mask, hidden)
    return seen.transpose(1, 2)


def run(given, attributes):
    """Y, present_key and present_value."""
    q = token_major(given["q"], attributes.get("q_num_heads"))
    batch, queries = q.shape[:2]
    new = [token_major(given[name], attributes.get("kv_num_heads")) for name in "kv"]
    past = given["past_key"].shape[2] if "past_key" in given else 0
    keys = past + new[0].shape[1]
    present = [x.new_full((batch, x.shape[2], keys, x.shape[3]), torch.nan) for x in new]
    if past:
        present[0][:, :, :past], present[1][:, :, :past] = given["past_key"], given["past_value"]
    slots = torch.arange(batch * keys).view(batch, keys)[:, past:].flatten()
    out = borrowed.attention(
        entries=[
            borrowed.Entry(queries, keys, first_key=row * keys, mask=mask)
            for row, mask in enumerate(full_mask(given, attributes, batch, queries, keys, past))
        ],
        query=q.flatten(0, 1),
        key_pages=present[0].transpose(1, 2),
        value_pages=present[1].transpose(1, 2),
        new=[borrowed.NewTokens(new[0].flatten(0, 1), new[1].flatten(0, 1), slots)],
        ahead=None,
        scale=attributes.get("scale"),
        softcap=attributes.get("softcap") or None,
    ).unflatten(0, (batch, queries))
    return out.transpose(1, 2) if given["q"].ndim == 4 else out.flatten(2), *present


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case(case):
    (node,), ((inputs, outputs),) = case.model.graph.node, case.data_sets
    roles = [role for role, name in zip(INPUTS, node.input, strict=False) if name]
    attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
    results = run(dict(zip(roles, map(tensor, inputs), strict=True)), attributes)

    wanted = dict(zip(filter(None, node.output), map(tensor, outputs), strict=True))
    for name, result in zip(node.output, results, strict=False):
        if name:
            # The tolerances of ONNX's own runner, which widens them for bfloat16.
            rtol = max(case.rtol, 2**-6) if result.dtype == torch.bfloat16 else case.rtol
            torch.testing.assert_close(result, wanted[name], rtol=rtol, atol=case.atol)


def test_the_counts_in_the_docs():
    with_scores = [case for case in CASES if len(case.model.graph.node[0].output) == 4]
    assert (len(CASES), len(with_scores)) == (93, 18)
