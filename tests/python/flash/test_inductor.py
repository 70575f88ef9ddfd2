"""What sinkwell uses of Inductor is where it looks for it, and is touched only when needed."""

from driver import python
from sinkwell.flash_attn import _inductor
from targets import assert_unchanged, each_target


@each_target(_inductor)
def test_inductor_has_the_name(target):
    assert_unchanged(target)


def test_an_import_and_a_plain_call_leave_inductor_alone():
    code = """
        import torch
        from sinkwell.flash_attn import flash_attn_func
        from torch._inductor.lowering import lowerings

        flash_attn_func(*torch.ones(3, 1, 2, 1, 8))
        print([op for op, lower in lowerings.items() if "sinkwell" in str(lower.__module__)])
    """
    assert python(code) == "[]"
