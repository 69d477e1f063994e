"""SRAM, estimated cycles and flash, ours over Vela's.

    python benchmarks/npu.py SHARED [--target T] [--system-config S] [--memory-mode M]
                             [--only REGEX] [--least] [--plot FILE.svg]

SHARED holds `models/`, `patterns/`, `transformers/` and `executorch/`, each with a
`manifest.json`. Every stream of ours is first run on the simulator and compared with the TOSA
reference model. The summaries count each network once, by its first form in the manifest.
"""

import argparse
import re
from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean, median

import npu_generated
import npu_vela
from npu_cases import Case, Contender, exported, listed
from npu_vela import Figures, Showing

from tosa_lower.ethosu.hw.system import Target, load_target

HEADINGS = (
    "Model",
    "Vela Size, bytes",
    "`size`, bytes",
    "SRAM",
    "Cycles",
    "Cycles in Size's SRAM",
    "Flash",
    "Cycles in Performance's SRAM",
    "Flash",
)
SUMMARIES = {"Geometric mean": geometric_mean, "Median": median, "Worst": max}


def ratios(ours: Contender, small: Figures, vela: Showing) -> list[float]:
    row = [small.sram / max(vela.size.sram, 1), small.cycles / vela.size.cycles]
    for budget in (vela.size.sram, vela.performance.sram):
        mine, theirs = ours.figures(sram=budget), vela.within(budget)
        row += [mine.cycles / theirs.cycles, mine.flash / theirs.flash]
    return row


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def compare(
    cases: Sequence[Case], target: Target, cache: Path, least: bool
) -> list[tuple[Contender, Showing]]:
    print_row(*HEADINGS)
    print_row("---", *["--:"] * (len(HEADINGS) - 1))
    rows, contests = {}, []
    for case in cases:
        ours = Contender(case, target)
        small = ours.figures(sram=ours.least_sram()) if least else ours.figures(optimise="size")
        vela = ours.rival(cache)
        if vela is None:
            print_row(case.name, "refused", f"{small.sram:,}", *[""] * 6)
            continue
        row = ratios(ours, small, vela)
        print_row(case.name, f"{vela.size.sram:,}", f"{small.sram:,}", *map("{:.2f}".format, row))
        if case.network not in rows:
            rows[case.network] = row
            contests.append((ours, vela))
    for title, summary in SUMMARIES.items():
        columns = zip(*rows.values(), strict=True)
        figures = (summary([max(each, 1e-9) for each in column]) for column in columns)
        print_row(f"**{title}**", "", "", *map("**{:.2f}**".format, figures))
    print()
    return contests


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shared", type=Path)
    parser.add_argument("--target", default="ethos-u55-128")
    parser.add_argument("--system-config", help="default: the target's own")
    parser.add_argument("--memory-mode", default="Shared_Sram")
    parser.add_argument("--only", default="", help="a regular expression for the models' names")
    parser.add_argument("--least", action="store_true", help="the least --sram, in place of size")
    parser.add_argument("--plot", type=Path, help="where to draw the models' frontiers")
    parser.add_argument("--cache", type=Path, default=npu_vela.CACHE, help="for Vela's results")
    given = parser.parse_args()
    target = load_target(given.target, (), given.system_config, given.memory_mode)
    suites = (
        listed(given.shared / "models"),
        listed(given.shared / "patterns", "dilation_"),
        (Case(f"sparse/{name}", graph) for name, graph in npu_generated.sparse_layers()),
        listed(given.shared / "transformers"),
        exported(given.shared / "executorch"),
        (Case(make.__name__, make()) for make in npu_generated.NETWORKS),
    )
    chosen = [[case for case in suite if re.search(given.only, case.name)] for suite in suites]
    contests = [compare(cases, target, given.cache, given.least) for cases in chosen if cases]
    if given.plot:
        import npu_plot

        panels = {ours.case.name: (ours.figures, vela) for ours, vela in contests[0]}
        npu_plot.draw(panels, given.plot)


if __name__ == "__main__":
    main()
