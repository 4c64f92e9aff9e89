"""Values that come with labels, as a mapping or a pandas series does. They are never paired by position."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import Any


def by_label(name: str, given: Any) -> dict[Hashable, Any] | None:
    """Each label's value, or its row of a data frame. None if the values have no labels."""
    if getattr(given, "indexes", None):  # From xarray, as ArviZ's results are.
        given = given.to_pandas()
    if hasattr(given, "iterrows"):
        pairs = list(given.iterrows())
    elif hasattr(given, "items"):
        pairs = list(given.items())
    else:
        return None
    if len(found := dict(pairs)) < len(pairs):
        label = Counter(label for label, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"{name} has more than one value for {label!r}.")
    return found


def in_order[Value](
    name: str, given: Mapping[Hashable, Value], labels: Sequence[Hashable], what: str = "arms"
) -> list[Value]:
    known = set(labels)
    missing = [each for each in labels if each not in given]
    extra = [each for each in given if each not in known]
    if missing or extra:
        faults = [f"lacks {_some(missing)}"] * bool(missing) + [f"has the extra {_some(extra)}"] * bool(extra)
        raise ValueError(
            f"{name} is matched with the {what} by its labels, but it {' and '.join(faults)}. To match by "
            "position instead, pass a list or an array."
        )
    return [given[label] for label in labels]


def all_in_order[Value](
    given: Mapping[str, Mapping[Hashable, Value]], labels: Sequence[Hashable]
) -> dict[str, dict[Hashable, Value]]:
    return {name: dict(zip(labels, in_order(name, own, labels), strict=True)) for name, own in given.items()}


def _some(labels: list[Hashable]) -> str:
    return ", ".join(map(repr, labels[:3])) + f" and {len(labels) - 3:,} more" * (len(labels) > 3)
