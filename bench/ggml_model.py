"""Runs llama-bench on a model, stock at both settings of -fa and with the back end, in turn."""

import json
import os
import statistics
import subprocess
from pathlib import Path

from flags import ggml_parser, positive
from ggml_graphs import back_end_path
from paired import LEGEND, speedup

OURS = "back end"
TESTS = {"prompt": ["-p", "512", "-n", "0"], "generation": ["-p", "0", "-n", "64"]}
# For each name, llama-bench's -fa and the back end to load. Older releases take only numbers.
Settings = dict[str, tuple[str, Path | None]]


def seconds_a_token(command: list[str], flash: str, back_end: Path | None) -> float:
    environment = {key: value for key, value in os.environ.items() if key != "GGML_BACKEND_PATH"}
    if back_end:
        environment["GGML_BACKEND_PATH"] = str(back_end)
    command = [*command, "-fa", flash, "-r", "1", "-o", "json"]
    (test,) = json.loads(subprocess.check_output(command, env=environment))
    if ("sinkwell" in test["backends"]) != bool(back_end):
        raise RuntimeError(f"llama-bench ran with {test['backends']}")
    return 1 / float(test["avg_ts"])


def compare(command: list[str], settings: Settings, rounds: int) -> list[str]:
    """Each setting's tokens a second, and the ratio. A turn is one sample, to keep pairs close."""
    times: dict[str, list[float]] = {name: [] for name in settings}
    for round_ in range(rounds):
        for name in list(settings)[:: -1 if round_ % 2 else 1]:
            times[name].append(seconds_a_token(command, *settings[name]))
    cells = [f"{1 / statistics.median(own):.3g}" for own in times.values()]
    ours = times.pop(OURS)
    return [*cells, speedup(ours, min(times.values(), key=statistics.median))]


def main() -> None:
    parser = ggml_parser(__doc__)
    add = parser.add_argument
    add("model", type=Path, help="a GGUF file")
    add("--depths", default="0,8192", help="as llama-bench's -d, with commas between")
    add("--tests", choices=TESTS, nargs="+", default=list(TESTS))
    add("--rounds", type=positive, default=3, help="each takes one sample of each setting")
    args = parser.parse_args()
    command = [str(args.build / "bin/llama-bench"), "-m", str(args.model), "-t", str(args.threads)]
    # Ours is in the middle, so its turn is next to both the others'.
    settings: Settings = {
        "stock, -fa on": ("1", None),
        OURS: ("1", back_end_path()),
        "stock, -fa off": ("0", None),
    }
    print(f"Median tokens a second, over {args.rounds} rounds.\n{LEGEND}\n")
    print(f"| test | depth | {' | '.join(settings)} | over the best stock |")
    print("| --- " * 6 + "|")
    for depth in args.depths.split(","):
        for test in args.tests:
            cells = compare([*command, *TESTS[test], "-d", depth], settings, args.rounds)
            print(f"| {test} | {int(depth):,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
