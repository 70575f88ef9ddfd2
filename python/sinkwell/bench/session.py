"""Builds the contenders, checks their outputs, and times them beside the machine's probes."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from .._core import info, set_threads
from .._errors import ArgumentError, Error
from . import _native, own_cache, peers
from .inputs import Floats, Inputs
from .machine import Limit, Machine
from .probe import ProbedTimer
from .results import Omission, Report, Result, Setup
from .runner import Peer, Runner, UnsupportedError
from .storage import NAMES, Storage, Width
from .timing import Timer, interleave
from .workloads import HOST_CALLS, HOSTS, SMALL_PAGES, WITH_SINKS, Study, Workload

# The relative L2 distance at which an output counts as wrong, by the bits of its storage. These
# allow for the coarsest arithmetic among the peers, such as sums that are kept in f16.
TOLERANCES = {32: 1e-3, 16: 0.05, 8: 0.1, 4: 0.3}
# Contenders that would take more than this together are timed in several groups.
GROUP_BYTES = 3 << 30
SETTING_TRIES = 2
REFERENCE = Storage("f32", "f32")
USUAL = Storage("bf16", "bf16")


@dataclass(frozen=True)
class Plan:
    studies: Mapping[str, Study]
    # None is every type in the main studies, and bf16 in the rest and through other hosts' calls.
    storages: Sequence[Storage] | None
    interfaces: Sequence[str]
    # None is all that are there. One that is named must be there.
    peers: Sequence[str] | None
    ggml: Path | None
    threads: int
    repeats: int
    cold_bytes: int


@dataclass(frozen=True)
class _Entrant:
    contender: str
    setting: str
    work: Workload
    width: Width
    runner: Runner
    timer: Timer
    # None for a peer.
    storage: Storage | None = None


class Session:
    def __init__(self, plan: Plan, processor: str) -> None:
        """Refuses what it can before anything slow."""
        self._plan = plan
        # Huge pages for PyTorch's large tensors, as NumPy and sinkwell ask for theirs.
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
        self._peers, omissions = _load_peers(plan)
        set_threads(plan.threads)
        _native.set_threads(plan.threads)
        self._machine = Machine(plan.threads, plan.cold_bytes)
        self._references: dict[Workload, Floats] = {}
        self._longest = 0
        self._say: Callable[[str], None] = lambda _: None
        setup = Setup(
            version=info()["version"],
            processor=processor,
            kernel=info()["isa"],
            forced=self._machine.forced,
            has_int8_dot=self._machine.has_int8_dot,
            has_bf16_dot=self._machine.has_bf16_dot,
            has_tiles=self._machine.has_tiles,
            threads=plan.threads,
            repeats=plan.repeats,
            cold_bytes=plan.cold_bytes,
            peers={name: peer.version for name, peer in self._peers.items()},
            environment={
                name: value
                for name, value in sorted(os.environ.items())
                if name.startswith(("OMP_", "GOMP_", "KMP_"))
            },
        )
        self.report = Report(setup, omissions=omissions, trials=self._machine.trials)

    def run(self, name: str, say: Callable[[str], None]) -> None:
        """Adds a study to the report. `say` is told what is happening, between measurements."""
        study = self._plan.studies[name]
        self._say = say
        self._references = {}
        self._longest = max(max(work.keys) for work in study.workloads)
        for storages in self._groups(study):
            self._time([*self._entrants(study, storages)])

    def _groups(self, study: Study) -> Iterator[list[Storage]]:
        """Storage types to time together. Those that share peers are never parted."""
        every = [Storage.of(name) for name in NAMES] if study.main else [USUAL]
        units: dict[Width | Storage, list[Storage]] = {}
        # 16 bits and 8 come first, since the targets compare them.
        for storage in sorted(self._plan.storages or every, key=lambda s: -(s.width.key % 32)):
            units.setdefault(storage.width if study.main else storage, []).append(storage)
        group: list[Storage] = []
        size = 0
        for unit in units.values():
            contenders = sum(len(self._interfaces(study, storage)) for storage in unit)
            contenders += len(self._peers) * study.main
            needed = contenders * sum(self._footprint(w, unit[0].width) for w in study.workloads)
            if group and size + needed > GROUP_BYTES:
                yield group
                group, size = [], 0
            group, size = group + unit, size + needed
        yield group

    def _footprint(self, work: Workload, width: Width) -> int:
        size = work.layers * sum(work.spans) * work.kv_heads * work.head_dim * sum(width) // 8
        return size * -(-self._plan.cold_bytes // size) if work.cold else size

    def _interfaces(self, study: Study, storage: Storage) -> list[str]:
        names = []
        for name in ("cache", *study.interfaces):
            if name not in self._plan.interfaces:
                continue
            if name not in HOSTS:
                names.append(name)
            elif self._plan.storages or storage == USUAL:
                names += HOST_CALLS[name]
        return names

    def _entrants(self, study: Study, storages: list[Storage]) -> Iterator[_Entrant]:
        for work in study.workloads:
            for storage in storages:
                for name in self._interfaces(study, storage):
                    yield from self._own(work, name, storage)
            for width in dict.fromkeys(storage.width for storage in storages):
                for name in self._peers if study.main else ():
                    yield from self._peer(work, name, width)

    def _own(self, work: Workload, name: str, storage: Storage) -> Iterator[_Entrant]:
        self._say(f"preparing {name}, {storage}")
        inputs = self._inputs(replace(work, sinks=True) if name.endswith(WITH_SINKS) else work)
        try:
            work.layer(storage)
            runner = _interface(name.removesuffix(WITH_SINKS))(inputs, storage)
        except (ArgumentError, UnsupportedError) as error:
            self._omit(name, str(error), work, storage.width)
            return
        timer = ProbedTimer(runner.call, self._machine.probes(inputs.work, storage).values())
        entrant = _Entrant(name, str(storage), inputs.work, storage.width, runner, timer, storage)
        self._check(entrant)
        yield entrant

    def _peer(self, work: Workload, name: str, width: Width) -> Iterator[_Entrant]:
        """The peer at the fastest of its settings whose output is right."""
        inputs = self._inputs(work)
        try:
            settings = self._peers[name].settings(inputs, width)
        except UnsupportedError as error:
            self._omit(name, str(error), work, width)
            return
        best: tuple[float, _Entrant] | None = None
        for label, setting in settings.items():
            self._say(f"trying {name}, {label}")
            try:
                runner = setting(inputs)
                timer = Timer(runner.call, may_sit_out=True)
            except Exception as error:  # each library has classes of its own
                reason = " ".join(str(error).split()) or repr(error)
                self._omit(f"{name}, {label}", reason, work, width)
                continue
            entrant = _Entrant(name, label, work, width, runner, timer)
            if self._check(entrant) is not None:
                seconds = timer.best_of(SETTING_TRIES) if len(settings) > 1 else 0
                if best is None or seconds < best[0]:
                    best = seconds, entrant
            del entrant, runner, timer  # before the next takes as much memory again
        if best:
            yield best[1]

    def _inputs(self, work: Workload) -> Inputs:
        return Inputs(work, self._longest, self._plan.cold_bytes)

    def _check(self, entrant: _Entrant) -> float | None:
        """The error of its last output. Too large an error drops a peer, and ends our own run."""
        work, runner = entrant.work, entrant.runner
        if work not in self._references:
            exact = own_cache.from_python(self._inputs(replace(work, cold=False)), REFERENCE)
            exact.call()
            self._references[work] = exact.output()
        reference = self._references[work]
        # Not by np.linalg, which would start the threads of a BLAS library.
        squares = np.square(runner.output() - reference).sum() / np.square(reference).sum()
        difference = float(np.sqrt(squares))
        if difference <= TOLERANCES[min(entrant.width)]:
            return difference
        name = f"{entrant.contender}, {entrant.setting}"
        reason = f"its output differs from sinkwell's in f32 by {difference:.2g}"
        if entrant.storage:
            raise Error(f"bench: {work.name} through {name}: {reason}.")
        self._omit(name, reason, work, entrant.width)
        return None

    def _omit(self, contender: str, reason: str, work: Workload, width: Width) -> None:
        self.report.omissions.append(Omission(contender, reason, work.name, str(width)))

    def _time(self, entrants: list[_Entrant]) -> None:
        if not entrants:
            return
        timers = [entrant.timer for entrant in entrants]
        repeats = self._plan.repeats
        interleave(timers, repeats, lambda index: self._say(f"repeat {index + 1} of {repeats}"))
        self.report.disturbed |= any(timer.disturbed for timer in timers)

        for entrant in entrants:
            # Again, in case repeating a call has spoilt its cache.
            if (difference := self._check(entrant)) is None:
                continue
            result = Result(
                workload=entrant.work.name,
                contender=entrant.contender,
                setting=entrant.setting,
                width=str(entrant.width),
                samples=[seconds / entrant.runner.attentions for seconds in entrant.timer.samples],
                difference=difference,
                limit=self._limit(entrant),
            )
            self.report.results.append(result)

    def _limit(self, entrant: _Entrant) -> Limit | None:
        """Also puts the readings that it comes from in the report."""
        if not (entrant.storage and isinstance(entrant.timer, ProbedTimer)):
            return None
        for name, rates in entrant.timer.rates.items():
            self.report.rates.setdefault(name, []).extend(rates)
        return self._machine.limit(entrant.work, entrant.storage, entrant.timer.typical_rates())


def _interface(name: str) -> Callable[[Inputs, Storage], Runner]:
    own = {"cache": own_cache.from_python, "c++": own_cache.from_cpp}
    if name in own:
        return own[name]
    if find_spec("torch") is None:
        raise UnsupportedError("needs PyTorch (pip install torch)")
    from . import hosts

    if name == "paged":
        return hosts.through_paged
    return partial(hosts.through_flash_attn, small_pages=name.endswith(SMALL_PAGES))


def _load_peers(plan: Plan) -> tuple[dict[str, Peer], list[Omission]]:
    loaded, omissions = {}, []
    needed = any(study.main for study in plan.studies.values())
    for name in (peers.PEERS if plan.peers is None else plan.peers) if needed else ():
        try:
            loaded[name] = peers.load(name, plan.threads, plan.ggml)
        except UnsupportedError as error:
            if plan.peers is not None:
                raise ArgumentError(f"--peers names {name}, but: {error}.") from None
            omissions.append(Omission(name, str(error)))
    return loaded, omissions
