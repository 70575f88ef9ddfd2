import pytest

from sinkwell.cli.serve.replies import UpToStop


@pytest.mark.parametrize(
    ("pieces", "passed"),
    [
        (["a E", "N", "D b"], ["a ", "", ""]),
        (["a E", "N", "T E"], ["a ", "", "ENT E"]),
        (["EEN", "D", "b"], ["E", "", ""]),
        (["a\n END"], ["a"]),
    ],
)
def test_text_waits_only_while_it_may_become_a_stop_string(pieces, passed):
    text = UpToStop(["END", "\n"])
    assert [text.take(p, is_last=i == len(pieces)) for i, p in enumerate(pieces, 1)] == passed
