"""A workload's keys and values in scattered pages, for the contenders that take a page table."""

import torch
from torch import Tensor

from ..page_table import PageTable
from .inputs import Inputs


class Pages:
    """They are in bf16, and hold the new tokens already, as the tensors of PyTorch's peers do.

    Attributes:
        layers: For each layer, its own keys and values as [pages, tokens, kv_heads, dim].
    """

    def __init__(self, inputs: Inputs, tokens: int) -> None:
        work = inputs.work
        self.table = PageTable(work.keys, tokens).table.to(inputs.query.device)
        self.lengths = self.table.new_tensor(work.keys)
        order = self.table.flatten().argsort()

        def paged(rows: Tensor) -> Tensor:
            padded = torch.nn.functional.pad(rows, (0, 0, 0, 0, 0, -rows.shape[1] % tokens))
            return padded.view(-1, tokens, *rows.shape[2:])[order]

        self.layers = [(paged(inputs.key), paged(inputs.value)) for _ in range(work.layers)]
