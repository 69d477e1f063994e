"""Keeps a small file from asking for unbounded time or memory."""

from tosa_lower.errors import Rule

MAX_DEPTH = 32
MAX_EXPANSION = 200_000
MAX_TABLE = 2**24
MAX_COMPUTED = 2**27
_USES_OF_STORED = 16

DEPTH = Rule(
    "Functions and subgraphs",
    f"functions and subgraphs may nest {MAX_DEPTH} deep, and none may be recursive",
    "Flatten the model.",
)
EXPANSION = Rule(
    "Functions, loops and sequences",
    f"inlining and unrolling may add at most {MAX_EXPANSION:,} layers to a model",
    "Use a shorter sequence, and call the model several times.",
)
TABLE = Rule(
    "Ranges, masks and coefficients that are worked out at compile time",
    f"a table worked out at compile time may have at most {MAX_TABLE:,} elements",
    "Use smaller shapes.",
)
COMPUTED = Rule(
    "Constant folding",
    f"folding may make {MAX_COMPUTED:,} elements, and {_USES_OF_STORED} more for each in the file",
    "Use smaller shapes.",
)


class Budget:
    """What one model may still ask for."""

    def __init__(self) -> None:
        self._layers, self._elements = MAX_EXPANSION, MAX_COMPUTED

    def expand(self, layers: int) -> None:
        """Call before inlining or unrolling about this many layers."""
        EXPANSION.require(layers <= self._layers, f"{MAX_EXPANSION - self._layers + layers:,}")
        self._layers -= max(layers, 0)

    def table(self, elements: int) -> None:
        """Call before making an array whose size the model's shapes or attributes decide."""
        TABLE.require(elements <= MAX_TABLE, f"{elements:,}")
        self.compute(elements)

    def compute(self, elements: int) -> None:
        COMPUTED.require(elements <= self._elements, f"{elements:,} more")
        self._elements -= max(elements, 0)

    def store(self, elements: int) -> None:
        """The file holds this many elements, which may be worked on in proportion."""
        self._elements += _USES_OF_STORED * elements
