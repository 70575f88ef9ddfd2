"""Finds the tensors that a decoder computes with at this moment, and takes samples of them."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

from .rope import changing_rope_type

# How many evenly spaced numbers of each weight go into a digest.
SAMPLES = 4096


@dataclass
class Weights:
    """Adapters are PEFT's. One that is loaded but not active, or is merged, counts for nothing.

    A weight that is packed, or lies on a disk, is listed as the function that fetches it.
    """

    # The parameters, in the order of `parameters()`.
    base: list[Any] = field(default_factory=list)
    # What else a checkpoint has, and the buffers that are computed when the model is loaded.
    stored: list[Any] = field(default_factory=list)
    computed: list[Any] = field(default_factory=list)
    of_adapters: list[Any] = field(default_factory=list)
    # For each adapter in each layer that it acts in: its name, that layer's place and its scale.
    uses: list[tuple[str, int, Any]] = field(default_factory=list)
    # The options that PEFT has put on the layers for the running call.
    call_options: dict[str, Any] = field(default_factory=dict)
    has_dropout: bool = False
    # The ids of those that PEFT takes out and puts back in each forward, which counts as a write.
    _rewritten: set[int] = field(default_factory=set)

    def gather(self, module: Any) -> None:
        if is_adapted(type(module)):
            self._gather_adapted(module)
            return
        self.base += _present(module, module._parameters)
        for name, buffer in module._buffers.items():
            if name not in module._non_persistent_buffers_set:
                self.stored += _present(module, {name: buffer})
            elif not changing_rope_type(module):
                self.computed += _present(module, {name: buffer})
        if hasattr(type(module), "_weight_bias") and not module._modules:
            self.stored.append(module._weight_bias)
        self.has_dropout |= _drops(module)
        for child in module._modules.values():
            if child is not None:
                self.gather(child)

    def identities(self) -> list[tuple[int, int]]:
        """Each one's address, and how often PyTorch has seen it written to."""
        every = (*self.base, *self.stored, *self.computed, *self.of_adapters)
        tensors = plain_tensors(each for each in every if isinstance(each, torch.Tensor))
        return [(each.data_ptr(), self._writes(each)) for each in tensors]

    def _writes(self, tensor: torch.Tensor) -> int:
        return 0 if tensor.is_inference() or id(tensor) in self._rewritten else tensor._version

    def _gather_adapted(self, layer: Any) -> None:
        for hook in layer._forward_pre_hooks.values():
            self.call_options |= getattr(hook, "keywords", {})
        merged = getattr(layer, "merged_adapters", ())
        names = self.call_options.get("adapter_names", layer.active_adapters)
        if layer.disable_adapters:
            # The next forward will take them out of the base weights.
            self.uses += [(name, len(self.base), "unmerging") for name in merged]
        start = len(self.base)
        for label, child in layer._modules.items():
            if child is None:
                continue
            if label not in (*layer.adapter_layer_names, *layer.other_param_names):
                self.gather(child)
            elif not (layer.disable_adapters or merged):
                for name in names:
                    self._gather_adapter(layer, child, name)
        if hasattr(layer, "parameter_name"):
            self._rewritten.update(map(id, self.base[start:]))
            by_name = sorted(layer.get_base_layer().named_parameters(), key=lambda pair: pair[0])
            self.base[start:] = [weight for _, weight in by_name]

    def _gather_adapter(self, layer: Any, parts: Any, name: str) -> None:
        if not (hasattr(parts, "__contains__") and name in parts):
            return
        own, part = Weights(), parts[name]
        if isinstance(part, torch.nn.Module):
            own.gather(part)
        self.of_adapters += [part] if isinstance(part, torch.Tensor) else own.base + own.stored
        self.has_dropout |= own.has_dropout
        scales = getattr(layer, "scaling", None)
        scale = scales.get(name) if isinstance(scales, dict) else None
        self.uses.append((name, len(self.base), scale))


def is_adapted(kind: type) -> bool:
    return hasattr(kind, "adapter_layer_names")


def weights_of(decoder: Any) -> Weights:
    weights = Weights()
    weights.gather(decoder)
    return weights


def digest_of(weights: Iterable[Any], start: bytes = b"") -> str:
    digest = hashlib.sha256(start)
    for weight in tensors_of(weights):
        # An odd stride meets every column of a matrix, whose width is as a rule a power of two.
        sample = weight.flatten()[:: weight.numel() // SAMPLES | 1]
        sample = torch.view_as_real(sample) if sample.is_complex() else sample
        digest.update(sample.float().cpu().numpy().astype("<f4").tobytes())
    return digest.hexdigest()


def tensors_of(weights: Iterable[Any]) -> Iterator[torch.Tensor]:
    """The numbers of some of `Weights`, each weight once, and fetched if need be."""
    for listed in {id(weight): weight for weight in weights}.values():
        fetched = listed if isinstance(listed, torch.Tensor) else listed()
        for weight in plain_tensors(fetched if isinstance(fetched, tuple) else [fetched]):
            yield weight.detach().dequantize() if weight.is_quantized else weight.detach()


def plain_tensors(weights: Iterable[Any]) -> Iterator[torch.Tensor]:
    """Those that hold numbers. A quantised weight may only wrap the tensors of its codes."""
    for weight in weights:
        if hasattr(weight, "__tensor_flatten__"):
            names, _ = weight.__tensor_flatten__()
            yield from plain_tensors(getattr(weight, name) for name in names)
        elif weight is not None and not weight.is_meta:
            yield weight


def _present(module: Any, tensors: dict[str, Any]) -> list[Any]:
    """accelerate keeps an offloaded tensor in a map, and leaves an empty one in its place."""
    offloaded = getattr(vars(module).get("_hf_hook"), "weights_map", None)
    return [
        partial(offloaded.__getitem__, name) if tensor.is_meta and offloaded is not None else tensor
        for name, tensor in tensors.items()
        if tensor is not None
    ]


def _drops(module: Any) -> bool:
    return isinstance(module, torch.nn.Dropout) and module.training and module.p > 0
