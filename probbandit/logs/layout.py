"""What a log's rows mean, and which columns hold what."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from probbandit.checks import MAX_FEATURE, MAX_REWARD, as_float, suggestion
from probbandit.logs.contexts import Kind

SHAPES = {
    frozenset({"reward"}): "rewards",
    frozenset({"trials", "successes"}): "trials",
    frozenset({"reward", "count"}): "histogram",
    frozenset({"count", "mean", "sd"}): "summaries",
    frozenset({"count", "mean", "variance"}): "summaries",
    frozenset({"mean", "se"}): "estimates",
}
_NAMED_SHAPES = {
    frozenset({"reward", "weight"}): "weighted",
    frozenset({"count", "mean"}): "means",
    frozenset({"wide"}): "rewards",
    frozenset({"count", "mean", "variance", "rest", "low", "high", "fraction"}): "reduced",
}
"""These take no part in guessing a shape from a header. The last is what single rewards are reduced to."""
LABELS = ("experiment", "arm")
FEATURE = "context "
"""The role of a feature or an input is this and its name."""
PERIOD = FEATURE + "period"
NAMED_INPUTS = ("period", "elapsed")
"""Those that have an argument of their own in `read_log`."""
WHOLE = ("trials", "successes", "count")
NO_PROBABILITY = "is not a probability above 0 and at most 1"
_MOST_COUNTED = 1e15  # Whole numbers are exact up to here.


class RepeatedArm(ValueError):
    """Aggregated rows repeat an arm, and nothing that was read tells them apart."""


@dataclass(frozen=True)
class Layout:
    """The arguments of `read_log`. Once `found` in a header, its columns are all there."""

    columns: Mapping[str, str | None]
    """The name for each role, or None to take a column named after the role if there is one."""
    repeats: str = "error"
    drop_missing: bool = False
    fill_missing: float | None = None
    totals: str = "auto"
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    inputs: Mapping[str, str | None] = field(default_factory=dict)
    """As `columns`, for a model's inputs. One is read only if it is among `kinds`."""
    needs_propensity: bool = False
    """Whether it was named. One that was only picked up is not checked until it is used."""
    kinds: Mapping[str, Kind] = field(default_factory=dict)
    """Of the roles that are features or inputs."""
    outcome: str = "reward"
    """The column of rewards, unless another is named."""
    unread: tuple[str, ...] = ()
    """As in `Wanted`."""

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f'decimal must be "." or ",", not {self.decimal!r}.')
        if self.repeats not in ("error", "sum", "last"):
            raise ValueError(f'repeats must be "error", "sum" or "last", not {self.repeats!r}.')
        if self.totals not in ("auto", "drop", "keep"):
            raise ValueError(f'totals must be "auto", "drop" or "keep", not {self.totals!r}.')
        if self.fill_missing is not None and not abs(as_float(self.fill_missing)) <= MAX_REWARD:
            raise ValueError(f"fill_missing must be a number, not {self.fill_missing!r}.")
        if self.measures and not self.shape:
            raise ValueError(
                "A row cannot be just "
                f"{' and '.join(dict.fromkeys(role.split()[0] for role in self.measures))}. Name trials and "
                "successes; or reward and count or weight; or count and mean, with sd or variance; or mean "
                "and se."
            )

    @cached_property
    def keys(self) -> list[str]:
        return [role for role in LABELS if role in self.columns]

    @cached_property
    def label_names(self) -> set[str]:
        roles = self.keys + [PERIOD] * self.has_periods
        return {tidy(self.columns[role] or role.removeprefix(FEATURE)) for role in roles}

    @cached_property
    def numbers(self) -> list[str]:
        return [role for role in self.columns if role not in LABELS and role not in self.categories]

    @cached_property
    def categories(self) -> list[str]:
        return [role for role in self.features if self.kinds[role] is Kind.CATEGORY]

    @cached_property
    def features(self) -> list[str]:
        return [role for role in self.columns if role.startswith(FEATURE)]

    @cached_property
    def measures(self) -> list[str]:
        """The roles that say what the rewards were."""
        return [role for role in self.numbers if role != "propensity" and not role.startswith(FEATURE)]

    @cached_property
    def wide(self) -> list[str]:
        return [role for role in self.columns if role.startswith("wide ")]

    @cached_property
    def counted(self) -> list[str]:
        """The roles in which an empty cell may well mean 0."""
        return [role for role in self.measures if role not in ("mean", "sd", "variance", "se")]

    @cached_property
    def fillable(self) -> list[str]:
        return [] if self.fill_missing is None else self.counted

    @cached_property
    def has_totals_anywhere(self) -> bool:
        """Whether any column may mark a row of totals. Among single rewards only the labels do."""
        return self.totals != "keep" and (self.shape != "rewards" or bool(self.wide))

    @cached_property
    def adds_up(self) -> bool:
        """Whether the rows of an arm can be added up as they come."""
        is_summed = self.sums_repeats and self.shape in ("trials", "histogram")
        is_summed &= (
            self.repeats == "sum" or PERIOD not in self.columns
        )  # They may prove to be running totals.
        return "arm" in self.columns and (is_summed or self.shape in ("rewards", "weighted"))

    @cached_property
    def sums_repeats(self) -> bool:
        has_inputs = len(self.features) > self.has_periods
        return self.repeats == "sum" or (self.repeats == "error" and has_inputs)

    @cached_property
    def has_periods(self) -> bool:
        """Whether it has the times across which rows repeat, and not just a feature of that name."""
        return "period" in self.inputs and PERIOD in self.columns

    @cached_property
    def unread_inputs(self) -> dict[str, str]:
        """The roles and columns of those that were named for some other model. Rows may differ in them."""
        named = {FEATURE + name: column for name, column in self.inputs.items() if column is not None}
        return {role: column for role, column in named.items() if role not in self.kinds}

    @cached_property
    def unchecked(self) -> list[str]:
        return [] if self.needs_propensity else ["propensity"]

    @cached_property
    def shape(self) -> str:
        roles = frozenset(role.split()[0] for role in self.measures)
        return SHAPES.get(roles) or _NAMED_SHAPES.get(roles, "")

    @cached_property
    def size(self) -> str | None:
        """The role that counts a row's rewards."""
        return next((role for role in ("trials", "count", "weight") if role in self.columns), None)

    def without(self, role: str) -> Self:
        return replace(self, columns={own: name for own, name in self.columns.items() if own != role})

    def likeness(self, header: Sequence[object]) -> tuple[int, bool]:
        """How many of the wanted names a would-be header has, and whether that is all that are needed."""
        present = set(map(tidy, header))
        wanted = self._with_shape(present).columns.items()
        found = sum(
            tidy(role.removeprefix(FEATURE) if name is None else name) in present for role, name in wanted
        )
        return found, all(name is None or tidy(name) in present for _, name in wanted)

    def found(self, header: Sequence[str], where: str | None) -> tuple[Self, dict[str, int]]:
        """The layout under the header's own names, and each role's position in it."""
        positions = {}
        shaped = self._with_shape(set(map(tidy, header)))
        for role, name in {**shaped.columns, **self.unread_inputs}.items():
            if role in self.unchecked and (shaped.shape != "rewards" or shaped.wide):
                continue
            wanted = role.removeprefix(FEATURE) if name is None else name
            # Case and stray spaces matter only where they tell two columns apart.
            matches = [at for at, own in enumerate(header) if own == wanted]
            matches = matches or [at for at, own in enumerate(header) if tidy(own) == tidy(wanted)]
            if len(matches) > 1:
                raise ValueError(
                    f"{where or 'The log'} has {len(matches)} columns named {wanted!r}. Rename all but one."
                )
            if not matches and name is not None:
                raise ValueError(
                    f"{where or 'The log'} has no column {name!r}{self._advice(role, name)}. "
                    f"{suggestion(name, header)}"
                )
            if matches and role in shaped.columns:
                positions[role] = matches[0]
        for name in self.unread:
            if tidy(name) in map(tidy, header):
                warnings.warn(
                    f"The model does not get the column {name!r}, because its argument of that name defaults "
                    "to None and no site observes it. To make it an input, remove the default.",
                    stacklevel=2,
                )
        found = replace(self, columns={role: header[at] for role, at in positions.items()})
        own = [
            role
            for role in found.features
            if role != FEATURE + self.outcome or self.kinds[role] is not Kind.NUMBER_OR_MISSING
        ]
        if any(positions[role] == positions.get("reward") for role in own):
            raise ValueError("The reward's column cannot be a feature: it is not known at a decision.")
        if found.features and (found.shape == "estimates" or found.wide):
            raise ValueError(
                "Features and inputs go with rows of one arm's rewards, not with wide= or with standard "
                "errors. To use those, make the estimate the reward, and its standard error an input of "
                "the model."
            )
        if own != found.features and "reward" not in positions:
            raise ValueError("With several outcomes, a row must be one decision, or a count of equal ones.")
        if found.shape == "rewards" and self.repeats == "last":
            raise ValueError('repeats="last" is for cumulative rows, but each of these is one reward.')
        return found, positions

    def _advice(self, role: str, name: str) -> str:
        """For a role whose column is not there."""
        if role.startswith(FEATURE):
            own = role.removeprefix(FEATURE)
            if own in NAMED_INPUTS:
                return f"{', which the model takes' * (own == name)}; name the right one with {own}="
            return ", which the model takes" + f" as {own!r}" * (own != name)
        if (role, name) == ("reward", self.outcome) != ("reward", "reward"):
            return ", which the model takes"
        if role == "reward" and FEATURE + "trials" in self.kinds:
            return "; the model takes 'trials' as an input, so name the column of successes with reward="
        return f"; name the right one with {role.split()[0]}="

    def _with_shape(self, present: set[str]) -> Self:
        """If no numbers were named, take the columns that are named after a shape's roles."""
        if self.measures:
            return self
        names = {tidy(self.columns[role] or role.removeprefix(FEATURE)) for role in self.features}
        if "trials" in names and "successes" in present - names and tidy(self.outcome) not in present:
            return replace(self, columns={**self.columns, "reward": "successes"})
        # A model's arguments win over the default names.
        has_outcome = tidy(self.outcome) in present
        present = present - {*names, "reward", tidy(self.outcome)} | ({"reward"} if has_outcome else set())
        fitting = [roles for roles in SHAPES if roles <= present]
        if {"reward", "count"} <= present:
            raise ValueError(
                f"The log has the columns {self.outcome!r} and 'count'. If a row is that many rewards, read "
                f'it with count="count"; if it is one, with reward="{self.outcome}".'
            )
        if len({SHAPES[roles] for roles in fitting}) > 1 or {"reward", "trials"} <= present:
            given = ", ".join(map(repr, sorted(present & set().union(*SHAPES))))
            raise ValueError(
                f"The log has the columns {given}, so it is not clear what a row is. Name those to read, as "
                'with reward="reward", or with trials= and successes=.'
            )
        roles = (
            sorted(fitting[0])
            if fitting
            else ["count", "mean"]
            if {"count", "mean"} <= present and "reward" not in present
            else ["reward"]
        )
        return replace(
            self,
            columns={**self.columns, **{role: self.outcome if role == "reward" else role for role in roles}},
        )

    def gaps(self, column: Callable[[str], Any], is_empty: Callable[[str], Any]) -> dict[str, Any]:
        """For each role, the rows that need a value and have none. It takes arrays or expressions."""
        needs_value = [Kind.NUMBER, Kind.DURATION] + [Kind.ANY] * self.drop_missing
        roles = [role for role in self.columns if self.kinds.get(role, Kind.NUMBER) in needs_value]
        gaps = {role: is_empty(role) for role in roles if role not in self.unchecked + self.wide}
        if self.shape in ("summaries", "means"):
            # No rewards have no mean, and one has no spread.
            for role, least in (("mean", 1), ("sd", 2), ("variance", 2)):
                if role in gaps:
                    gaps[role] = gaps[role] & (column("count") >= least)
        return gaps

    def faults(self, column: Callable[[str], Any]) -> list[tuple[str, Any, str]]:
        """Roles, the rows at fault in each, and what is wrong with them. It takes arrays or expressions."""
        faults = []
        for role in self.numbers:
            value = column(role)
            if role == "propensity":
                faults += [(role, (value <= 0) | (value > 1), NO_PROBABILITY)] * self.needs_propensity
            elif role in WHOLE:
                wrong = (value < 0) | (value % 1 != 0) | (value > _MOST_COUNTED)
                faults.append((role, wrong, f"is not a whole number from 0 to {_MOST_COUNTED:g}"))
            else:
                limit = MAX_FEATURE if role.startswith(FEATURE) else MAX_REWARD
                faults.append((role, (value > limit) | (value < -limit), f"is beyond the limit of {limit:g}"))
            if role in ("sd", "variance", "weight"):
                faults.append((role, value < 0, "is negative"))
            elif role == "se":
                faults.append((role, value < 1 / MAX_REWARD, "is not above 0"))
        if self.shape == "trials":
            faults.append(("successes", column("successes") > column("trials"), "is more than the trials"))
        return faults


def tidy(name: object) -> str:
    return " ".join(str(name).split()).casefold()
