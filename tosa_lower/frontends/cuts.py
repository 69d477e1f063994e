"""Where a model is cut, so that its pre- or post-processing can stay on the CPU."""

from typing import NamedTuple


class Cut(NamedTuple):
    inputs: tuple[str, ...] = ()
    """Tensors that become inputs. The model's own remain only if they are still read."""
    outputs: tuple[str, ...] = ()
    """Tensors that replace the model's outputs."""

    def __bool__(self) -> bool:
        return bool(self.inputs or self.outputs)

    def __str__(self) -> str:
        """The command's options, quoted for a POSIX shell."""
        import shlex

        return " ".join(
            f"--cut-{side}{'=' if name.startswith('-') else ' '}{shlex.quote(name)}"
            for side, names in (("input", self.inputs), ("output", self.outputs))
            for name in names
        )
