"""From a model to its whole program: one NPU stream where that will do, and else segments."""

from dataclasses import dataclass, replace
from typing import Any

from tosa_lower.base import files
from tosa_lower.base.progress import Progress
from tosa_lower.errors import Refused, UsageError
from tosa_lower.ethosu.backend import Goal
from tosa_lower.ethosu.hw.system import Target
from tosa_lower.pipeline.advice import with_cut, with_values
from tosa_lower.pipeline.compiling import Compiled, compile_lowered, for_streaming
from tosa_lower.pipeline.loading import is_tflite
from tosa_lower.pipeline.lookups import needs_cpu
from tosa_lower.pipeline.lowering import Lowered, Recipe
from tosa_lower.pipeline.support import NotQuantized, require_integer, require_quantized


def compile_model(
    model: Recipe | Lowered,
    target: Target,
    goal: Goal,
    backend: str,
    stream_input: bool,
    progress: Progress | None,
) -> Compiled:
    """A refusal comes with advice."""
    recipe = model if isinstance(model, Recipe) else model.recipe
    if recipe and recipe.io == "model":  # It replaces a program whose arena is sized already.
        goal = replace(goal, is_frugal=True)
    job = _Job(target, goal, backend, stream_input, progress)
    if recipe is None:
        assert isinstance(model, Lowered)
        return job.one_stream(model, goal)
    if stream_input and recipe.io == "model":
        raise UsageError("--stream-input takes quantised rows: leave out --io model")
    recipe = recipe._replace(target=target.name)
    try:
        with files.recording_inputs() as read:
            compiled = job.compiled(model, recipe)
    except Refused as refused:
        advised = with_values(refused, job.whole) if job.whole else refused
        raise with_cut(advised, recipe) from None
    imported = (compiled.partition or compiled.lowered).imported
    source: Any = imported.source if imported else None
    earlier = model.input_files | compiled.lowered.input_files
    return replace(
        compiled,
        lowered=replace(compiled.lowered, input_files=earlier | read),
        program=replace(compiled.program, source=source),
    )


@dataclass
class _Job:
    target: Target
    goal: Goal
    backend: str
    stream_input: bool
    progress: Progress | None
    whole: Lowered | None = None
    """The model as one TOSA graph with quantised ports, if it has that form."""

    def compiled(self, model: Recipe | Lowered, recipe: Recipe) -> Compiled:
        try:
            if isinstance(model, Lowered):
                self.whole = model.for_target(self.target.name)
            else:
                self.whole = recipe._replace(io=None).lower(self.progress)
            if not self._wants_segments(recipe, self.whole):
                return self.one_stream(self.whole, self.goal)
            require_quantized(self.whole)
            require_integer(self.whole)
        except NotQuantized:
            raise
        except Refused as refused:
            if self.stream_input or recipe.samples or not is_tflite(recipe.model):
                raise
            return self._segments(recipe, refused)
        return self._segments(recipe, self.whole)

    def one_stream(self, lowered: Lowered, goal: Goal) -> Compiled:
        if self.stream_input:
            lowered, streamed = for_streaming(lowered, self.target, self.backend)
            goal = replace(goal, streamed=streamed)
        return compile_lowered(lowered, self.target, goal, self.backend, self.progress)

    def _wants_segments(self, recipe: Recipe, whole: Lowered) -> bool:
        if self.stream_input or not whole.optimised:
            return False
        return recipe.io == "model" or needs_cpu(whole.optimised, self.target)

    def _segments(self, recipe: Recipe, whole: Lowered | Refused) -> Compiled:
        from tosa_lower.pipeline.partitioned.compiling import compile_partitioned

        return compile_partitioned(recipe, whole, self.target, self.goal, self.one_stream)
