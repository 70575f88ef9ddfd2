"""Where a workload's tokens lie, for the contenders that take a page table from PyTorch."""

from collections.abc import Sequence

import torch


class PageTable:
    """The pages of one sequence are in order, and those of a batch in random order.

    Attributes:
        table: [sequences, pages] of int32, padded with 0.
        contents: For each page in memory, its place in its sequence.
    """

    def __init__(self, lengths: Sequence[int], page_tokens: int) -> None:
        counts = [-(-length // page_tokens) for length in lengths]
        order = torch.arange(sum(counts))
        if len(counts) > 1:
            order = torch.randperm(len(order), generator=torch.Generator().manual_seed(0))
        self.table = torch.nn.utils.rnn.pad_sequence(list(order.int().split(counts)), True)
        self.contents = torch.cat([torch.arange(count) for count in counts])[order.argsort()]
