"""An experiment's stored bandits and rules as objects. Custom code comes from the process alone."""

import threading

from probbandit import policies
from probbandit.bandit import State, Streams, storage
from probbandit.experiment.admission import Admission, Context, as_text
from probbandit.experiment.answers import ModelNeeded
from probbandit.experiment.records import Publication, Records, Role
from probbandit.fitting.prior import unwrapped
from probbandit.models.ready_made import ReadyMade
from probbandit.structure import Model


class Shelf:
    def __init__(
        self, records: Records, model: Model | None = None, policy: policies.Policy | None = None
    ) -> None:
        self.records, self._model, self._policy = records, model, policy
        self._last: dict[Role, State] = {}
        self._admission: tuple[int, Admission] | None = None
        """With the generation that it is of."""
        self._lock = threading.RLock()

    def use_code_of(self, state: State) -> None:
        """From now on, since that is what the stored bandits are."""
        model, policy = state.settings.model, state.settings.policy
        self._model = None if model is None or isinstance(unwrapped(model)[0], ReadyMade) else model
        self._policy = None if type(policy) in policies.BUILT_IN.values() else policy
        self._last = {"origin": state}

    def load(self, role: Role, carry_over: bool = False) -> tuple[Publication, State]:
        """A state of the caller's own, with the random streams that were saved."""
        publication, content = self.records.bandit(role)
        name, like = f"The bandit of {self.records.name!r}", list(self._last.values())
        try:
            state = storage.decode(name, content, self._model, self._policy, carry_over, like)
        except ValueError as error:
            raise ModelNeeded(f"The experiment {self.records.name!r} cannot be opened. {error}") from error
        self._last[role] = state
        return publication, state

    def published(self) -> tuple[Publication, State]:
        """With fresh random streams, so that workers do not repeat each other."""
        publication, state = self.load("published")
        return publication, state.restarted(streams=Streams.seeded(None))

    def admission(self, publication: Publication, n_arms: int = 0) -> Admission:
        """For that publication's model and at least so many arms. It may lack the newest levels."""
        known = self._admission
        if known is None or known[0] < publication.generation or len(known[1].origin.arms) < n_arms:
            with self._lock:
                if self._admission is known:
                    since, origin = self.load("origin")
                    fresh = Admission.of(origin, self.records.clock)
                    self._admission = since.generation, fresh.with_examples(self.records.examples())
            return self.admission(publication, n_arms)
        return known[1]

    def with_new_examples(self, publication: Publication) -> Admission:
        with self._lock:
            return self._grown(self.records.examples(self.admission(publication).n_examples))

    def add_levels(self, publication: Publication, context: Context, now: int) -> None:
        """Store a context that brings a level, unless another process has just brought the same."""

        def choose(later: list[str]) -> str | None:
            admission = start.with_examples(later)
            own, is_new = admission.admitted(admission.given_in(context), now)
            if is_new:
                admission.require_room()
            return as_text(own) if is_new else None

        with self._lock:
            start = self.with_new_examples(publication)
            if choose([]) is not None:
                self.records.add_example(publication.generation, start.n_examples, choose)
                self.with_new_examples(publication)

    def _grown(self, examples: list[str]) -> Admission:
        assert self._admission is not None
        generation, admission = self._admission
        self._admission = generation, (admission := admission.with_examples(examples))
        return admission
