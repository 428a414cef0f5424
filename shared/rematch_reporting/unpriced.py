"""Describes the conversations that the Cost Metric leaves out."""

from collections.abc import Iterator

from rematch_contracts.http.views import Results
from rematch_contracts.models.evaluators import BUILT_IN
from rematch_reporting.formatting import pluralize

_PRICES_HINT = 'To give one, set prices: {"*": {input: 2, output: 10}} on its provider, in USD per million tokens.'


def iter_unpriced_notes(results: Results) -> Iterator[str]:
    """Yield one note if any side has conversations without a cost. A side that never reports usage is not listed."""
    metrics = {metric.key: metric for metric in results.metrics if metric.evaluator == BUILT_IN}
    if not metrics.keys() >= {"cost", "duration", "input_tokens"}:
        return
    counts = []
    is_priceable = False
    for role, side in results.get_sides().items():
        priced_count = getattr(metrics["cost"], role).scored
        measured_count = getattr(metrics["input_tokens"], role).scored
        completed_count = max(measured_count, getattr(metrics["duration"], role).scored)
        if measured_count and priced_count < completed_count:
            owner = f" of the {role.title()}" if results.kind == "experiment" else ""
            counts.append(f"{completed_count - priced_count:,} of {pluralize(completed_count, 'conversation')}{owner}")
            is_priceable |= side.pipeline is not None and priced_count < measured_count
    if counts:
        note = f"{' and '.join(counts)} had no price, and Cost leaves that out."
        yield f"{note} {_PRICES_HINT}" if is_priceable else note
