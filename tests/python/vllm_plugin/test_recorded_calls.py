"""The calls that the real vLLM has made, in tests/vllm, against the definition of attention."""

import pytest
import torch

from vllm_calls import RECORDINGS, relative_error, requests
from vllm_replay import replayed

QUANTISED = {"fp8": 5e-2, "fp8_e5m2": 0.1}
EXACT = sorted({path.stem for path in RECORDINGS.iterdir()} - {*QUANTISED})


@pytest.mark.parametrize("recording", EXACT)
def test_each_request_is_right_and_has_the_bits_that_it_has_alone(host, recording):
    found = list(requests(replayed(host, recording)))
    assert max(each.batch for each in found) > 1
    for each in found:
        assert relative_error(each.out, each.expected()) < 1e-5
        assert not each.causal or torch.equal(each.out, each.alone())


@pytest.mark.parametrize("recording", QUANTISED)
def test_a_cache_of_8_bits_is_as_exact_as_it_should_be(host, recording):
    found = list(requests(replayed(host, recording)))
    outputs, expected = [each.out for each in found], [each.expected() for each in found]
    bound = QUANTISED[recording]
    assert bound / 20 < relative_error(torch.cat(outputs), torch.cat(expected)) < bound
