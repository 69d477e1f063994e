"""Builder methods for decisions that are made at run time."""

from collections.abc import Callable, Sequence

from tosa_lower.errors import Rule
from tosa_lower.graph import layers
from tosa_lower.graph.builder.core import SHAPES
from tosa_lower.graph.builder.resampling import ResamplingBuilder
from tosa_lower.graph.graph import Graph, Node
from tosa_lower.graph.tensor import BOOL, Tensor

ALIKE = Rule(
    "Branches and loops that are decided at run time",
    "both branches, or all iterations, must give the same shapes and types",
    "Make the condition a constant, or pad the results to one shape.",
)

_Traced = tuple[list[Node], list[Tensor]]
"""The nodes of a nested graph, and its results."""


class ControlBuilder(ResamplingBuilder):
    def branch(
        self,
        condition: Tensor,
        chosen: Callable[[], Sequence[Tensor]],
        otherwise: Callable[[], Sequence[Tensor]],
    ) -> list[Tensor]:
        """Each function adds the layers of one branch. Only the branch that is taken runs."""
        condition = self._truth(condition)
        if condition.is_constant:
            return list(chosen() if condition.data else otherwise())
        first, second = self._trace(chosen), self._trace(otherwise)
        _require_alike(first[1], second[1])
        captured = _captured(first, second)
        layer = layers.Branch(_nested(captured, *first), _nested(captured, *second))
        return list(self.add_node(layer, [condition, *captured], self._fresh(first[1])))

    def loop(
        self, state: Sequence[Tensor], body: Callable[[list[Tensor]], Sequence[Tensor]]
    ) -> list[Tensor]:
        """`while state[0]: state = body(state)`, where `body` adds the layers of one iteration."""
        state = [self._truth(state[0]), *state[1:]]
        current = self._fresh(state)
        nodes, results = self._trace(lambda: body(current))
        _require_alike(current, results)
        captured = [x for x in _captured((nodes, results)) if x not in current]
        layer = layers.Loop(_nested(current + captured, nodes, results + captured))
        inputs = [*state, *captured]
        return list(self.add_node(layer, inputs, self._fresh(inputs)))[: len(state)]

    def _fresh(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        return [self._runtime_tensor(x.shape, x.dtype, x.quantization) for x in tensors]

    def _truth(self, condition: Tensor) -> Tensor:
        SHAPES.require(condition.dtype == BOOL and condition.size == 1, f"condition {condition}")
        return self.reshape(condition, ())

    def _trace(self, add_layers: Callable[[], Sequence[Tensor]]) -> _Traced:
        outer = self._nodes, self._conversions
        self._nodes, self._conversions = [], {}
        try:
            results = list(add_layers())
            return self._nodes, results
        finally:
            self._nodes, self._conversions = outer


def _require_alike(first: Sequence[Tensor], second: Sequence[Tensor]) -> None:
    kinds = [[(x.shape, x.dtype, x.quantization) for x in side] for side in (first, second)]
    ALIKE.require(kinds[0] == kinds[1], f"{list(first)} and {list(second)}")


def _captured(*graphs: _Traced) -> list[Tensor]:
    """What the nested graphs read from the graph around them."""
    made = {y for nodes, _ in graphs for node in nodes for y in node.outputs}
    read = [x for nodes, _ in graphs for node in nodes for x in node.inputs]
    read += [y for _, results in graphs for y in results]
    return [x for x in dict.fromkeys(read) if x not in made and not x.is_constant]


def _nested(inputs: Sequence[Tensor], nodes: Sequence[Node], results: Sequence[Tensor]) -> Graph:
    named_inputs = {f"operand {index}": x for index, x in enumerate(inputs)}
    named_results = {f"result {index}": y for index, y in enumerate(results)}
    return Graph(named_inputs, named_results, ()).with_nodes(nodes)
