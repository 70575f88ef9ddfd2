"""Runs llama-bench on a model, stock at both settings of -fa and with the back end, in turn."""

import json
import os
import statistics
import subprocess
from collections import defaultdict
from pathlib import Path

from flags import ggml_parser, positive
from ggml_graphs import back_end_for

OURS = "back end"


def speeds(command: list[str], back_end: Path | None) -> dict[tuple[str, int], list[float]]:
    """Samples of tokens per second, for each test and depth."""
    environment = {key: value for key, value in os.environ.items() if key != "GGML_BACKEND_PATH"}
    if back_end:
        environment["GGML_BACKEND_PATH"] = str(back_end)
    tests = json.loads(subprocess.check_output([*command, "-o", "json"], env=environment))
    if any(("sinkwell" in test["backends"]) != bool(back_end) for test in tests):
        raise RuntimeError(f"llama-bench ran with {tests[0]['backends']}")
    return {
        ("prompt" if test["n_prompt"] else "generation", test["n_depth"]): test["samples_ts"]
        for test in tests
    }


def main() -> None:
    parser = ggml_parser(__doc__)
    add = parser.add_argument
    add("model", type=Path, help="a GGUF file")
    add("--depths", default="0,8192", help="as llama-bench's -d")
    add("--rounds", type=positive, default=1, help="each takes 3 samples of each test")
    args = parser.parse_args()
    command = [str(args.build / "bin/llama-bench"), "-m", str(args.model), "-d", args.depths]
    command += ["-t", str(args.threads), "-p", "512", "-n", "64", "-r", "3"]
    settings = {
        "stock, -fa on": ("on", None),
        OURS: ("on", back_end_for(args.source)),
        "stock, -fa off": ("off", None),
    }
    samples: dict[tuple[str, int], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for round_ in range(args.rounds):
        for name, (flash, back_end) in list(settings.items())[:: -1 if round_ % 2 else 1]:
            for test, own in speeds([*command, "-fa", flash], back_end).items():
                samples[test][name] += own
    print(f"| test | depth | {' | '.join(settings)} | over the best stock |")
    print("| --- " * 6 + "|")
    for (kind, depth), found in samples.items():
        medians = {name: statistics.median(own) for name, own in found.items()}
        cells = [
            f"{medians[name]:.3g} ({min(own):.3g} to {max(own):.3g})" for name, own in found.items()
        ]
        ratio = medians.pop(OURS) / max(medians.values())
        print(f"| {kind} | {depth:,} | {' | '.join(cells)} | {ratio:.2f}x |")


if __name__ == "__main__":
    main()
