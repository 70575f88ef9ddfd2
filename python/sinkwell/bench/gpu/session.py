"""Builds the contenders on a GPU, checks their outputs, and times them in turn."""

import statistics
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import torch

from ..._check.cases import BOUNDS
from ..._core import info
from ..._errors import ArgumentError, CapacityError
from ..._gpu import Gpu
from ..results import Omission, Result
from ..runner import UnsupportedError
from ..storage import Storage
from ..timing import Timer, interleave
from ..workloads import Workload
from . import own, peers, sgl_kernel
from .inputs import Inputs
from .results import Report, Setup, Timed
from .runner import Runner
from .timers import DeviceTimer, HostTimer, bandwidth_probes
from .workloads import REPLAY, SGL_KERNEL

USUAL = Storage.of("bf16")
DECODE_STORAGES = (USUAL, Storage.of("fp8"), Storage.of("int8"))
# A cold workload's layers take at least this many times the L2 cache, even in 4 bits.
COLD_FACTOR = 4
PROBE_BYTES = 2 << 30
# An output counts as wrong at this many times its storage's bound, or bf16's if that is larger.
LEEWAY = 2
SETTING_TRIES = 2
EAGER, GRAPH = "cache", "cache, replayed"


@dataclass(frozen=True)
class Plan:
    # None is 16 and 8 bits for decoding, and bf16 for the rest.
    storages: Sequence[Storage] | None
    interfaces: Sequence[str]
    # By their names as contenders.
    peers: Sequence[str]
    repeats: int


@dataclass(frozen=True)
class _Entrant:
    contender: str
    setting: str
    storage: Storage
    runner: Runner
    timer: Timer

    @property
    def is_peer(self) -> bool:
        return self.contender in (*peers.BACKENDS, SGL_KERNEL)


def new_report(gpu: Gpu, plan: Plan) -> Report:
    versions = info()["version"], gpu.processor, gpu.kernel, str(torch.__version__)
    return Report(Setup(*versions, gpu.l2_bytes, plan.repeats))


class Session:
    """One workload, whose memory goes with it."""

    def __init__(self, gpu: Gpu, plan: Plan, report: Report, study: str, work: Workload) -> None:
        if work.cold:
            least = -(-COLD_FACTOR * gpu.l2_bytes // work.visible_bytes(Storage.of("int4")))
            work = replace(work, layers=max(work.layers, least))
        self._gpu, self._plan, self._report, self._study, self._work = (
            gpu,
            plan,
            report,
            study,
            work,
        )
        self._on_host = study == REPLAY
        self._storages = plan.storages or (DECODE_STORAGES if work.cold else [USUAL])

    def run(self) -> None:
        """Adds the workload to the report, or the reason why it cannot run."""
        with self._omitting("all", ""):
            self._inputs = Inputs(self._work, self._gpu.tensors)
            probes = bandwidth_probes(self._gpu, PROBE_BYTES) if self._work.cold else {}
            self._time([*self._own(), *self._peers()], probes)

    def _own(self) -> Iterator[_Entrant]:
        gpu, inputs, interfaces = self._gpu, self._inputs, self._plan.interfaces
        for storage in self._storages if "cache" in interfaces else ():
            with self._omitting(EAGER, str(storage.width)):
                cache = own.OwnCache(gpu, inputs, storage)
                yield from self._enter(EAGER, str(storage), storage, cache.eager())
                if gpu.has_graphs:
                    with self._omitting(GRAPH, str(storage.width)):
                        yield from self._enter(GRAPH, str(storage), storage, cache.replayed())
        if "flash_attn" in interfaces and not self._on_host:
            with self._omitting("flash_attn", str(USUAL.width)):
                runner = own.through_flash_attn(gpu, inputs)
                yield from self._enter("flash_attn", str(USUAL), USUAL, runner)

    def _peers(self) -> Iterator[_Entrant]:
        """Each at the fastest of its settings whose output is right."""
        for peer in () if self._on_host else self._plan.peers:
            tried = (
                entrant
                for label, make in self._settings(peer).items()
                for entrant in self._try_peer(peer, label, make)
            )
            if best := min(tried, key=lambda each: each.timer.best_of(SETTING_TRIES), default=None):
                yield best

    def _settings(self, peer: str) -> dict[str, Callable[[], Runner]]:
        with self._omitting(peer, str(USUAL.width)):
            if peer == SGL_KERNEL:
                return sgl_kernel.settings(self._gpu, self._inputs)
            return peers.settings(self._gpu, self._inputs, peer)
        return {}

    def _try_peer(self, peer: str, label: str, make: Callable[[], Runner]) -> Iterator[_Entrant]:
        try:
            # When it refuses, PyTorch also warns of each kernel that was turned off.
            with warnings.catch_warnings(action="ignore"):
                runner = make()
        except RuntimeError as error:
            self._omit(f"{peer}, {label}", str(error), str(USUAL.width))
        else:
            yield from self._enter(peer, label, USUAL, runner)

    def _enter(self, name: str, setting: str, storage: Storage, run: Runner) -> Iterator[_Entrant]:
        timer = (HostTimer if self._on_host else DeviceTimer)(self._gpu, run)
        entrant = _Entrant(name, setting, storage, run, timer)
        if self._check(entrant) is not None:
            yield entrant

    def _check(self, entrant: _Entrant) -> float | None:
        """The error of a call's output. With too large an error, the entrant is left out."""
        runner = entrant.runner
        for out in runner.outputs():
            out.fill_(torch.nan)
        runner.call()
        runner.restore()
        difference = self._inputs.difference(runner.outputs())
        if difference <= LEEWAY * max(BOUNDS[name] for name in (*entrant.storage, *USUAL)):
            return difference
        name = f"{entrant.contender}, {entrant.setting}"
        reason = f"its output differs from attention in float32 by {difference:.2g}"
        self._omit(name, reason, str(entrant.storage.width))
        if not entrant.is_peer:
            self._report.wrong.append(f"{self._work.name} through {name}")
        return None

    def _time(self, entrants: list[_Entrant], probes: dict[str, tuple[int, Timer]]) -> None:
        work = self._work
        timers = [entrant.timer for entrant in entrants] + [timer for _, timer in probes.values()]
        interleave(timers, self._plan.repeats, lambda _: None)
        timed = Timed(
            study=self._study,
            name=work.name,
            operations=sum(work.operations()),
            visible_bytes={
                str(each): work.visible_bytes(each) for each in (USUAL, *self._storages)
            },
            probes={
                name: moved / statistics.median(timer.samples)
                for name, (moved, timer) in probes.items()
            },
            own=[],
            peers=[],
        )
        for entrant in entrants:
            # Again, in case repeating a call has spoilt its cache.
            if (difference := self._check(entrant)) is not None:
                calls = 1 if self._on_host else work.layers
                samples = [seconds / calls for seconds in entrant.timer.samples]
                names = work.name, entrant.contender, entrant.setting, str(entrant.storage.width)
                result = Result(*names, samples, difference)
                (timed.peers if entrant.is_peer else timed.own).append(result)
        self._report.workloads.append(timed)

    @contextmanager
    def _omitting(self, contender: str, width: str) -> Iterator[None]:
        """A refusal or a lack of memory costs only this. A fault of the device ends the run."""
        try:
            yield
        except (ArgumentError, CapacityError, UnsupportedError) as error:
            self._omit(contender, str(error), width)
        except torch.OutOfMemoryError:
            self._omit(contender, "the device has too little memory free", width)

    def _omit(self, contender: str, reason: str, width: str) -> None:
        self._report.omissions.append(
            Omission(contender, " ".join(reason.split()), self._work.name, width)
        )
