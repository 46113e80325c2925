"""The options of a benchmark."""

from functools import partial
from typing import Annotated

from msgspec import Struct

from skill_evals.model.options import OptionMetadata

_option = partial(OptionMetadata, group="Benchmark", in_config=False)


class BenchSettings(Struct, frozen=True, kw_only=True):
    """The variants that a benchmark compares. Each field is the command-line option of the same name."""

    against: Annotated[str | None, _option("Compare with the old target at this git ref or path.", "REF|PATH")] = None
    baseline: Annotated[bool, _option("Run the variant without the target.")] = True
    gate: Annotated[bool, _option("Stop early if no check fails, with the target or without.")] = True
    ablate: Annotated[bool, _option("Also run without each section of the target in turn.")] = False
