"""Matching the symbolic form of a model with a conjugate family's."""

from collections.abc import Mapping

from probbandit.checks import ModelError
from probbandit.families import FAMILIES, Family
from probbandit.families.base import Monomial, monomial
from probbandit.structure.declaration import Declaration
from probbandit.structure.dependence import Dependence
from probbandit.structure.polynomials import Polynomial
from probbandit.structure.sites import Run


class NotConjugate(ModelError):
    """The model keeps the contract but has no closed form."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"The model is not conjugate: {reason}.")
        self.reason = reason


def require_plain_sites(run: Run) -> None:
    if run.other_observed:
        raise NotConjugate(f"the site {next(iter(run.other_observed))!r} is a factor or a second observation")
    if run.reweighted:
        raise NotConjugate(f"the site {run.reweighted[0]!r} is scaled or masked")


def candidate(declaration: Declaration, run: Run) -> tuple[type[Family], dict[str, str]]:
    """The family that the types of the sites point to, and each site's kind of standard variate."""
    require_plain_sites(run)
    likelihood = type(run.reward)
    families = [family for family in FAMILIES if likelihood is family.form.likelihood]
    if not families:
        raise NotConjugate(f"no conjugate family has {likelihood.__name__} rewards")
    kinds: dict[str, str] = {}
    for name, latent in run.latents.items():
        if name in declaration.given:
            continue
        if latent.standard is None:
            raise NotConjugate(f"the latent {name!r} has a {type(latent.distribution).__name__} prior")
        n_before = sum(kind.startswith(latent.standard.kind) for kind in kinds.values())
        kinds[name] = latent.standard.kind + (str(n_before + 1) if n_before else "")
        if name in declaration.shared_latents():
            raise NotConjugate(f"the latent {name!r} has shape {latent.shape}, not one value for each arm")
    for family in families:
        if sorted(kinds.values()) == family.form.variates:
            return family, kinds
    priors = declaration.describe_latents()
    raise NotConjugate(
        f"no conjugate family for {likelihood.__name__} rewards has the latents: {priors or 'none'}"
    )


def check_form(family: type[Family], kinds: dict[str, str], found: Dependence) -> None:
    check_terms(family.form.terms, f"for {family.name}, {family.form.rule}", kinds, found)


def check_terms(
    terms: Mapping[str, set[Monomial]], rule: str, kinds: dict[str, str], found: Dependence
) -> None:
    if found.observed is None or found.observed.terms != {monomial(reward=1)}:
        raise NotConjugate("the reward is transformed before it is observed")
    for name, shapes in found.shapes.items():
        if any(shape.reads for shape in shapes):
            raise NotConjugate(f"the shape of the prior of {name!r} depends on another latent")
    for name, parameters in found.priors.items():
        if name not in kinds and any(parameter.reads for parameter in parameters):
            raise NotConjugate(f"the prior of the shared latent {name!r} depends on the arms' latents")
    for parameter, allowed in terms.items():
        (polynomial,) = found.likelihood[parameter]
        if polynomial.obstacle:
            what = "a latent or the context" if "context" in polynomial.reads else "a latent"
            raise NotConjugate(
                f"{what} passes through `{polynomial.obstacle}` on its way to the reward's {parameter}"
            )
        # A probability has no scale for a shared latent to change.
        if not is_sum_of(polynomial, allowed, kinds) or (parameter == "probs" and polynomial.varies):
            raise NotConjugate(rule)


def is_sum_of(polynomial: Polynomial, allowed: set[Monomial], kinds: dict[str, str]) -> bool:
    # Lists, since the product of two latents of one kind must not pass for one.
    renamed = [sorted((kinds.get(name, name), power) for name, power in term) for term in polynomial.terms]
    return polynomial.obstacle is None and all(term in map(sorted, allowed) for term in renamed)
