"""A model reads far past its context length, with and without sink tokens, and writes on."""

from pydoc_data.topics import topics

from sinkwell.cli.arguments import DEFAULT_MODEL
from sinkwell.cli.generate import write_on
from sinkwell.cli.model import Policy, load_model
from sinkwell.cli.perplexity import print_table
from sinkwell.cli.reading import score
from sinkwell.cli.tokens import tokenise

TOKENS = 10_000


def main() -> None:
    model = load_model(DEFAULT_MODEL)
    ids = tokenise(model.tokenizer, "\n".join(topics.values()), TOKENS)
    print(f"{DEFAULT_MODEL} has a context of {model.context_length:,} tokens.")
    print(f"It now reads {len(ids):,} tokens of Python's documentation, keeping 1,024 of them.\n")

    policies = [Policy(4, 1020, streaming=True), Policy(0, 1024, streaming=True)]
    caches = {str(policy): model.new_cache(policy) for policy in policies}
    readings = [score(model, cache, ids, label) for label, cache in caches.items()]
    print()
    print_table(readings)

    print(f"\n{'tokens read':>12}", *(f"{reading.label:>32}" for reading in readings))
    for chunk in range(1, len(readings[0].memory), 2):
        end = readings[0].memory[chunk][0]
        cells = [
            f"loss {reading.losses[end - 1024 : end].mean():5.2f}, "
            f"{reading.memory[chunk][1] / 2**20:.1f} MiB"
            for reading in readings
        ]
        print(f"{end:>12,}", *(f"{cell:>32}" for cell in cells))

    print(f"\nThe text ends:\n...{model.tokenizer.decode(ids[-40:])}")
    for label, cache in caches.items():
        print(f"\nWith {label}, the model writes on:")
        write_on(model, cache, ids, max_new_tokens=60, min_new_tokens=60, do_sample=False)


if __name__ == "__main__":
    main()
