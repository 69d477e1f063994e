"""Our frontier of SRAM and cycles against Vela's points, a panel for each model."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from npu_vela import Figures, Showing

_COLUMNS = 4
_BUDGETS = 6
Compile = Callable[..., Figures]


def draw(contests: dict[str, tuple[Compile, Showing]], path: Path) -> None:
    rows = -(-len(contests) // _COLUMNS)
    figure = Figure(figsize=(3 * _COLUMNS, 2.3 * rows), layout="constrained")
    for index, (name, (ours, vela)) in enumerate(contests.items(), 1):
        _panel(figure.add_subplot(rows, _COLUMNS, index, title=name), _frontier(ours, vela), vela)
    figure.supxlabel("SRAM, KiB")
    figure.supylabel("Estimated cycles, millions")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "frontier"}):
        figure.savefig(path, metadata={"Date": None})


def _frontier(ours: Compile, vela: Showing) -> list[Figures]:
    small = ours(optimise="size")
    budgets = np.geomspace(max(small.sram, 1), max(vela.performance.sram, small.sram), _BUDGETS)
    return sorted({small, *(ours(sram=round(budget)) for budget in budgets[1:].tolist())})


def _panel(axes: Axes, ours: list[Figures], vela: Showing) -> None:
    for points, style, label in ((ours, "o-", "tosa-lower"), (vela.points, "x", "Vela")):
        sram, cycles, _ = np.array(points).T
        axes.plot(sram / 1024, cycles / 1e6, style, label=label, markersize=5)
    axes.set(xlim=(0, axes.get_xlim()[1] * 1.05), ylim=(0, axes.get_ylim()[1] * 1.1))
    axes.grid(alpha=0.3)
