"""What `flash_attn.bert_padding` gives callers to pack a padded batch and to unpack it."""

import torch
from torch import Tensor


def index_first_axis(tensor: Tensor, indices: Tensor) -> Tensor:
    return tensor[indices]


def unpad_input(
    hidden_states: Tensor, attention_mask: Tensor, unused_mask: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor, int, Tensor]:
    """Packs [batch, tokens, ...], keeping the tokens that either mask marks.

    Returns:
        The packed tokens, their flat indices, the sequences' offsets, the longest length, and how
        many tokens of each sequence `attention_mask` marks.
    """
    used = attention_mask.bool()
    kept = used if unused_mask is None else used | unused_mask.bool()
    lengths = kept.sum(-1)
    offsets = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)]).int()
    indices = kept.flatten().nonzero().squeeze(1)
    packed = hidden_states.flatten(0, 1)[indices]
    return packed, indices, offsets, int(lengths.max()), used.sum(-1).int()


def pad_input(hidden_states: Tensor, indices: Tensor, batch: int, seqlen: int) -> Tensor:
    """Undoes `unpad_input`, with zeros at the padding."""
    padded = hidden_states.new_zeros(batch * seqlen, *hidden_states.shape[1:])
    padded[indices] = hidden_states
    return padded.view(batch, seqlen, *hidden_states.shape[1:])
