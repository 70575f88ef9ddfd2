"""Times Whisper's beam search with a SinkwellCache and with transformers' own, and sizes both.

Run it on an idle machine. The encoder runs once beforehand, since it is the same for both. The
sound is a rising tone, and each run writes the same number of tokens, which are compared.
"""

import argparse
import random
import statistics
import time
from typing import Any

import torch
from flags import positive
from paired import LEGEND, speedup
from transformers.modeling_outputs import BaseModelOutput

import sinkwell as sw
from sinkwell.cli.shared.model import use_threads
from sinkwell.transformers import SinkwellCache
from transformers import (
    AutoModelForSpeechSeq2Seq,
    AutoProcessor,
    DynamicCache,
    EncoderDecoderCache,
    GenerationMixin,
    logging,
)

SAMPLES_A_SECOND = 16000


def stock_bytes(cache: Any) -> int:
    layers = [*cache.self_attention_cache.layers, *cache.cross_attention_cache.layers]
    return sum(layer.keys.nbytes + layer.values.nbytes for layer in layers)


def decode(model: Any, encoded: Any, cache: Any, args: argparse.Namespace) -> tuple[float, Any]:
    """Milliseconds for a token, and the text. Whisper's own `generate` wraps this one."""
    start = time.perf_counter()
    text = GenerationMixin.generate(
        model,
        encoder_outputs=BaseModelOutput(encoded),
        cache=cache,
        num_beams=args.beams,
        min_new_tokens=args.tokens,
        max_new_tokens=args.tokens,
    )
    return 1e3 * (time.perf_counter() - start) / args.tokens, text


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--model", default="openai/whisper-base")
    add("--beams", type=positive, default=5)
    add("--tokens", type=positive, default=32)
    add("--rounds", type=positive, default=7)
    add("--threads", type=positive, default=2)
    return parser.parse_args()


@torch.no_grad()
def main() -> None:
    args = arguments()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    use_threads(args.threads)
    model = AutoModelForSpeechSeq2Seq.from_pretrained(args.model, dtype=torch.float32)
    tone = torch.sin(torch.arange(10.0 * SAMPLES_A_SECOND) ** 1.5 / 900).numpy()
    processor = AutoProcessor.from_pretrained(args.model)
    sound = processor(tone, sampling_rate=SAMPLES_A_SECOND, return_tensors="pt")
    encoded = model.get_encoder()(sound.input_features).last_hidden_state
    shuffler, rounds = random.Random(0), []
    for _ in range(args.rounds + 1):
        caches: list[Any] = [
            SinkwellCache(model),
            EncoderDecoderCache(DynamicCache(), DynamicCache()),
        ]
        found = {i: decode(model, encoded, caches[i], args) for i in shuffler.sample((0, 1), 2)}
        if not torch.equal(found[0][1], found[1][1]):
            raise SystemExit("The two caches gave different texts.")
        rounds.append((found[0][0], found[1][0]))
    ours, stock = (list(times) for times in zip(*rounds[1:], strict=True))
    print(
        f"{args.model}, {args.beams} beams, {sw.info()['isa']}, {args.threads} threads\n{LEGEND}\n"
    )
    print("| | sinkwell | stock | ratio |\n| --- | --- | --- | --- |")
    medians = " | ".join(f"{statistics.median(each):.1f}" for each in (ours, stock))
    print(f"| ms a token | {medians} | {speedup(ours, stock)} |")
    own, theirs = caches[0].bytes_in_use, stock_bytes(caches[1])
    print(f"| MB of cache | {own / 1e6:.1f} | {theirs / 1e6:.1f} | {theirs / own:.2f}x |")


if __name__ == "__main__":
    main()
