"""Ctrl-C at any line leaves no harm."""

import sys

import torch

from flash.plain import ints, same_bits, tables
from interrupts import at_every_line
from sinkwell import flash_attn as ours


def test_install_puts_in_all_its_modules_or_none(uninstall):
    def check(_):
        present = {name for name in sys.modules if name.startswith("flash_attn")}
        ours.install()
        assert present in (set(), {name for name in sys.modules if name.startswith("flash_attn")})
        assert sys.modules["flash_attn"].cute.interface is sys.modules["flash_attn.cute.interface"]

    assert at_every_line(uninstall, lambda _: ours.install(), check) > 20


def test_an_append_is_whole_or_absent_and_can_be_repeated():
    before, (q, k, v) = torch.randn(2, 3, 4, 2, 8), torch.randn(3, 3, 2, 2, 8)
    options = {"cache_seqlens": ints([3, -1, 0]), "page_table": ints([[2, 0], [0, 0], [1, 1]])}
    options |= tables(8, 4)

    def append(caches):
        return ours.flash_attn_with_kvcache(q, caches[0], caches[1], k, v, **options)

    after = before.clone()
    wanted = append(after)

    def check(caches):
        assert same_bits(caches, before) or same_bits(caches, after)
        assert same_bits(append(caches), wanted)
        assert same_bits(caches, after)

    assert at_every_line(before.clone, append, check) > 20
