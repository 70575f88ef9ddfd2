"""Finds the weights that a decoder computes with at this moment, and takes samples of them."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

# How many evenly spaced numbers of each weight go into a digest.
SAMPLES = 4096


@dataclass
class Weights:
    """Adapters are PEFT's. One that is loaded but not active, or is merged, counts for nothing."""

    base: list[torch.Tensor] = field(default_factory=list)
    of_adapters: list[torch.Tensor] = field(default_factory=list)
    # For each adapter in each layer that it acts in: its name, that layer's place and its scale.
    uses: list[tuple[str, int, Any]] = field(default_factory=list)
    # The options that PEFT has put on the layers for the running call.
    call_options: dict[str, Any] = field(default_factory=dict)

    def gather(self, module: Any) -> None:
        """The base weights come in the order of `parameters()`."""
        if is_adapted(type(module)):
            self._gather_adapted(module)
            return
        self.base += [weight for weight in module._parameters.values() if weight is not None]
        for child in module._modules.values():
            if child is not None:
                self.gather(child)

    def _gather_adapted(self, layer: Any) -> None:
        for hook in layer._forward_pre_hooks.values():
            self.call_options |= getattr(hook, "keywords", {})
        merged = getattr(layer, "merged_adapters", ())
        names = self.call_options.get("adapter_names", layer.active_adapters)
        if layer.disable_adapters:
            # The next forward will take them out of the base weights.
            self.uses += [(name, len(self.base), "unmerging") for name in merged]
        for label, child in layer._modules.items():
            if label not in layer.adapter_layer_names:
                if label not in layer.other_param_names:
                    self.gather(child)
            elif not (layer.disable_adapters or merged):
                for name in filter(child.__contains__, names):
                    part = child[name]
                    is_tensor = isinstance(part, torch.Tensor)
                    self.of_adapters += [part] if is_tensor else part.parameters()
                    scale = getattr(layer, "scaling", None)
                    scale = scale.get(name) if isinstance(scale, dict) else None
                    self.uses.append((name, len(self.base), scale))

    def writes(self) -> int:
        """How often PyTorch has seen them written to. It does not see writes to `.data`."""
        return sum(w._version for w in self.base + self.of_adapters if not w.is_inference())


def is_adapted(kind: type) -> bool:
    return hasattr(kind, "adapter_layer_names")


def weights_of(decoder: Any) -> Weights:
    weights = Weights()
    weights.gather(decoder)
    return weights


def digest_of(weights: Iterable[torch.Tensor], start: bytes = b"") -> str:
    digest = hashlib.sha256(start)
    for weight in plain_tensors({id(weight): weight for weight in weights}.values()):
        if not weight.is_meta:  # offloaded to a disk
            # An odd stride meets every column of a matrix, whose width is as a rule a power of two.
            sample = weight.detach().flatten()[:: weight.numel() // SAMPLES | 1]
            digest.update(sample.float().numpy().astype("<f4").tobytes())
    return digest.hexdigest()


def plain_tensors(weights: Iterable[Any]) -> Iterator[torch.Tensor]:
    """A quantised weight is only a wrapper around the tensors of its codes and scales."""
    for weight in weights:
        if type(weight) is torch.nn.Parameter or not hasattr(weight, "__tensor_flatten__"):
            yield weight
        else:
            yield from plain_tensors(
                getattr(weight, name) for name in weight.__tensor_flatten__()[0]
            )
