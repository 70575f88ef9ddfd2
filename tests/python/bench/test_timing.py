"""The timers, on a clock that only the test moves."""

import pytest

from sinkwell.bench import probe, timing
from sinkwell.bench.probe import Probe, ProbedTimer
from sinkwell.bench.timing import Timer, fastest, interleave, settle


class Clock:
    def __init__(self):
        self.now = self.used = self.spin_until = 0.0
        self.calls = []

    def perf_counter(self):
        return self.now

    def process_time(self):
        return self.used

    def sleep(self, seconds):
        self.used += min(seconds, max(0, self.spin_until - self.now))
        self.now += seconds

    def contender(self, name, seconds, spins=0):
        """It takes twice as long while another's threads spin."""

        def call():
            crowded = self.now < self.spin_until and self.calls[-1] != name
            self.now += seconds * (1 + crowded)
            self.spin_until = max(self.spin_until, self.now + spins)
            self.calls.append(name)

        return call


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.undo()
    monkeypatch.setattr(timing, "time", clock := Clock())
    monkeypatch.setattr(probe, "time", clock)
    return clock


def test_a_contender_waits_for_the_threads_of_the_one_before(clock):
    timers = [Timer(clock.contender("a", 0.001, spins=0.2)), Timer(clock.contender("b", 0.1))]
    interleave(timers, 3, lambda _: None)
    assert timers[0].samples == pytest.approx([0.001] * 3)
    assert timers[1].samples == pytest.approx([0.1] * 3)
    assert not any(timer.disturbed for timer in timers)


def test_threads_that_never_rest_are_noticed(clock):
    clock.spin_until = 1e9
    assert not settle()


def test_the_order_turns_round_and_only_a_slow_peer_sits_rounds_out(clock):
    timers = [
        Timer(clock.contender("a", 4)),
        Timer(clock.contender("b", 0.125), may_sit_out=True),
        Timer(clock.contender("C", 4), may_sit_out=True),
    ]
    clock.calls.clear()
    interleave(timers, 6, lambda _: clock.calls.append(" "))
    assert "".join(clock.calls) == " ab Cba ab Cba ab Cba"


def taking(clock, *times):
    """A call that takes each of these times in turn."""
    remaining = iter(times)
    return lambda: clock.sleep(next(remaining))


def test_one_lucky_or_unlucky_call_does_not_change_the_ranking(clock):
    calls = {
        "lucky": taking(clock, 0.1, 4, 4),
        "steady": taking(clock, 3, 3, 3),
        "unlucky": taking(clock, 2, 50, 2),
    }
    assert fastest(calls, 3) == ["unlucky", "steady", "lucky"]


def test_a_probe_gives_the_rate_of_its_fastest_call(clock):
    read = Probe("read", {"a": taking(clock, 2, 8), "b": taking(clock, 4, 1)}, 8)
    assert read.read() == {"a": 4, "b": 2, "read": 4}
    assert read.read() == {"a": 1, "b": 8, "read": 8}


def test_a_share_holds_on_a_machine_that_wakes_at_another_speed(clock):
    slowness, sleep = [1, 3, 1, 2, 5, 1], clock.sleep
    clock.sleep = lambda seconds: slowness.pop(0) and sleep(seconds)

    def work(seconds):
        clock.now += seconds * slowness[0]

    read = Probe("read", {"a": lambda: work(1)}, 30)
    timer = ProbedTimer(lambda: work(4), [read, read])
    interleave([timer], 5, lambda _: None)
    assert timer.samples == pytest.approx([12, 4, 8, 20, 4])
    assert timer.rates["read"] == pytest.approx([10, 10, 30, 30, 15, 15, 6, 6, 30, 30])
    # In each sample's time the probe reads 120, and the median sample takes 8.
    assert timer.typical_rates() == pytest.approx({read: 15})


def test_a_sample_is_held_against_its_own_readings(clock):
    read = Probe("read", {"a": taking(clock, 1, 3, 2, 2, 6, 6)}, 6)
    timer = ProbedTimer(taking(clock, 1, 1, 5, 3), [read])
    interleave([timer], 3, lambda _: None)
    # The rates are 4, 3 and 1, so the probe reads 4, 15 and 3 in the samples' times.
    assert timer.typical_rates() == pytest.approx({read: 4 / 3})
