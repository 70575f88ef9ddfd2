"""Exported programs, run by ExecuTorch. Each export takes seconds, so they are few."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from executorch.exir import EdgeCompileConfig, to_edge
from executorch.runtime import Runtime
from transformers.integrations.executorch import TorchExportableModuleForDecoderOnlyLM

from models import assert_close, family_model, random_ids
from programs import MAX_FORWARD, chunks, logits_of, transformers_logits
from sinkwell._integrations import PREFIX
from sinkwell.cli import main
from sinkwell.executorch import export, replace_cache
from sinkwell.executorch._plugin import host_prefix

EXAMPLE = Path(__file__).parents[3] / "examples" / "executorch"
# 20 windows of 4 + 28 tokens, which is past the model's context length.
IDS = random_ids(640)


class Program:
    def __init__(self, source):
        self._program = Runtime.get().load_program(source)

    def __call__(self, ids, positions):
        return self.call("forward", ids.contiguous(), positions)[0]

    def call(self, method, *inputs):
        return self._program.load_method(method).execute(inputs)


@pytest.fixture(scope="module")
def model():
    """A sliding layer and a full one, with a softcap."""
    return family_model("gemma2", eos_token_id=5)


@pytest.fixture(scope="module")
def plain_model():
    """The same two kinds of layer, in a graph that takes half as long to export."""
    return family_model("ministral")


@pytest.fixture(scope="module")
def with_sink(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    model.save_pretrained(folder / "gemma")
    options = ["--attention-sink", "4,28", "--max-forward", str(MAX_FORWARD)]
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert main(["export", "gemma", *options]) == 0
    return folder / "gemma.pte"


@pytest.fixture(scope="module")
def without_sink(plain_model, tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "model.pte"
    export(plain_model, path, max_forward=MAX_FORWARD, max_length=150)
    return path


@pytest.fixture(scope="module")
def streamed(model):
    with torch.no_grad():
        return transformers_logits(model, IDS, sink_tokens=4, window=28)


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    build = tmp_path_factory.mktemp("runner")
    prefixes = f"-DCMAKE_PREFIX_PATH={PREFIX};{host_prefix()}"
    for arguments in (["-S", EXAMPLE, "-B", build, prefixes], ["--build", build]):
        subprocess.run([sys.executable, "-m", "cmake", *arguments], check=True)
    return build / "runner"


def run(*command, ids):
    lines = "".join(f"{' '.join(map(str, line))}\n" for line in ids)
    return subprocess.run(command, input=lines, capture_output=True, text=True)


def test_twenty_windows_match_the_transformers_path_and_position_zero_resets(with_sink, streamed):
    program = Program(with_sink)
    first = logits_of(program, IDS)
    assert_close(first, streamed)
    assert torch.equal(logits_of(program, IDS[:, :42]), first[:, :42])


def test_twenty_windows_match_from_cpp(runner, with_sink, streamed, tmp_path):
    lines = [IDS[0, chunk].tolist() for chunk in chunks(640)]
    done = run(runner, with_sink, "0", tmp_path / "logits", ids=lines)
    assert done.returncode == 0, done.stderr
    found = torch.frombuffer(bytearray((tmp_path / "logits").read_bytes()), dtype=torch.float32)
    assert_close(found.view(streamed.shape), streamed)


def test_the_runner_continues_a_long_line_until_the_cache_is_full(
    runner, without_sink, plain_model
):
    done = run(runner, without_sink, "20", ids=[IDS[0, :140].tolist()])
    written = [int(word) for word in done.stdout.split()]
    text = torch.cat([IDS[:, :140], torch.tensor([written[:10]])], 1)
    assert written == plain_model(text).logits[0, 139:].argmax(-1).tolist()
    assert done.returncode == 1
    assert "max_length is 150" in done.stderr


def test_without_attention_sink_each_layer_follows_its_own_rule(without_sink, plain_model):
    assert_close(logits_of(Program(without_sink), IDS[:, :150]), plain_model(IDS[:, :150]).logits)


def test_a_refused_call_is_an_error_that_changes_nothing(without_sink, plain_model, capfd):
    program = Program(without_sink)
    with pytest.raises(RuntimeError):
        program(IDS[:, :1], torch.tensor([1]))
    assert "Begin one at position 0" in capfd.readouterr().err
    logits_of(program, IDS[:, :140])
    for tokens, positions, words in [
        (1, [141], "Go on at 140"),
        (1, [139], "Go on at 140"),
        (1, [-1], "position is -1"),
        (2, [140, 142], "goes from 140 to 142"),
        (2, [140], ""),
        (2, [140, 141, 142], ""),
        (11, range(140, 151), "max_length is 150"),
        (MAX_FORWARD + 1, range(MAX_FORWARD + 1), ""),
    ]:
        with pytest.raises(RuntimeError):
            program(IDS[:, :tokens], torch.tensor(positions))
        assert words in capfd.readouterr().err
    found = program(IDS[:, 140:150], torch.arange(140, 150))
    assert_close(found, plain_model(IDS[:, :150]).logits[:, 140:])


def test_a_program_that_is_loaded_again_has_nothing_of_the_last_ones_text(without_sink, capfd):
    for _ in range(3):
        program = Program(without_sink)
        with pytest.raises(RuntimeError):
            program(IDS[:, 9:10], torch.tensor([9]))
        assert "Begin one at position 0" in capfd.readouterr().err
        program(IDS[:, :9], torch.arange(9))
        del program


def test_a_new_text_has_the_bits_that_it_has_in_a_new_program(with_sink):
    used, other = Program(with_sink), IDS.flip(1)[:, :40]
    logits_of(used, IDS[:, :200])
    assert torch.equal(logits_of(used, other), logits_of(Program(with_sink), other))


def test_a_program_states_its_limits_and_copies_no_ring(with_sink, without_sink):
    assert Program(with_sink).call("get_max_seq_len") == [MAX_FORWARD]
    assert Program(with_sink).call("get_eos_ids") == [5]
    assert Program(without_sink).call("get_max_context_len") == [150]
    assert b"aten::copy_" not in with_sink.read_bytes()


def test_the_replacement_fits_optimums_recipe_with_learned_sinks_and_quantised_storage():
    """optimum-executorch wraps the model so, replaces the cache, and exports strictly."""
    model = family_model("gpt_oss")
    model.generation_config.cache_implementation = "static"
    exportable = TorchExportableModuleForDecoderOnlyLM(model, batch_size=1, max_cache_len=4)
    options = {"max_forward": MAX_FORWARD, "storage": ("f32", "int8")}
    replace_cache(exportable, attention_sink="4,9", **options)
    length = torch.export.Dim("length", max=MAX_FORWARD)
    exported = exportable.export(
        input_ids=IDS[:, :3],
        cache_position=torch.arange(3),
        dynamic_shapes={"input_ids": {1: length}, "cache_position": {0: length}},
        strict=True,
    )
    edge = to_edge(exported, compile_config=EdgeCompileConfig(_check_ir_validity=False))
    found = logits_of(Program(edge.to_executorch().buffer), IDS[:, :100])
    assert_close(found, transformers_logits(model, IDS[:, :100], window=9, **options))


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--no-streaming"], "needs --attention-sink"),
        (["-o", "no/such/folder.pte"], "there is no folder"),
        (["--attention_sink", "(4, 28)"], "cannot load the model"),
    ],
)
def test_the_command_refuses_in_one_line(flags, words, capsys):
    assert main(["export", "./no-model", *flags]) == 1
    assert words in capsys.readouterr().err
