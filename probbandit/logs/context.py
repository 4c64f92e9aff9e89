"""The ways in which a log's rows come by their contexts."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from probbandit.logs.features import (
    Contexts,
    Features,
    holds_contexts,
    is_column_names,
    read_contexts,
    read_rows,
)
from probbandit.logs.log import Log


def context_in(source: Any, name: str) -> Any:
    """The column of that name in a dict or a pandas frame, if each of its cells is a whole context."""
    if not ((isinstance(source, Mapping) or hasattr(source, "iloc")) and name in source):
        return None
    column = source[name]
    if hasattr(column, "columns") or isinstance(column, Mapping) or getattr(column, "ndim", 1) == 2:
        return column
    return list(column) if holds_contexts(column) else None


def split_context(source: Any, context: Any) -> tuple[Any, Features | None, Contexts | None]:
    """The source of all else; and the features that are columns of it, or else the contexts themselves."""
    name = "context" if context is None else context
    if isinstance(name, str) and (column := context_in(source, name)) is not None:
        rest = {key: own for key, own in source.items() if key != name}
        return rest, None, read_contexts(column)
    if context is None:
        return source, None, None
    if is_column_names(context) and len(context):
        return source, Features.of([context] if isinstance(context, str) else context), None
    return source, None, read_rows(context, source)


def with_context(log: Log, contexts: Contexts) -> Log:
    log, values = log.in_order()[0], contexts.values
    if len(values) != len(log):
        raise ValueError(
            f"The log has {len(log):,} rewards, but the context has {len(values):,} rows. To drop rows from "
            "both, make the features columns of the log."
        )
    detail: Any = log.detail
    detail = replace(detail, witnesses=replace(log.rows, context=values))
    return replace(log, detail=detail, features=Features(values.shape[1], contexts.names, is_fixed=False))
