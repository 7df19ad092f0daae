"""Chooses a scheme for each site: at first by its noise alone, and then by the harm that this does to the outputs."""

from collections.abc import Mapping

from qfuse.api.quantizer.network import Site
from qfuse.api.quantizer.schemes import Kind, Scheme, Schemes

Plan = Mapping[Site, Scheme]

# A dynamic range is taken if it leaves less than this share of the noise. It also never clips what the samples lack.
_DYNAMIC_NOISE = 0.9
# A site with less than this share of all multiplications takes no time to speak of in floats.
_LITTLE_WORK = 0.001
# A plan aims this far under the bound on the squared error, as harms add up only roughly.
_MARGIN = 0.85
_LEAST_SHARE = 1e-3


def work(schemes: Schemes, site: Site) -> float:
    """About how many multiplications its layers take for a sample. A table counts as if each element were read."""
    if site.table:
        return site.table.weights.size
    rows = schemes.statistics[site.value].rows_in_a_call
    return rows * sum(layer.weights.size * layer.rows_for_a_row for layer in site.layers)


def first_plan(schemes: Schemes) -> Plan:
    total, plan = sum(work(schemes, site) for site in schemes.ladders), {}
    for site, ladder in schemes.ladders.items():
        kinds, scheme = {each.kind: each for each in ladder}, ladder[0]
        if scheme.kind is Kind.STATIC and not site.shared and work(schemes, site) < _LITTLE_WORK * total:
            scheme = kinds[Kind.WEIGHTS]
        elif scheme.kind is Kind.STATIC and kinds.get(Kind.DYNAMIC, scheme).noise < _DYNAMIC_NOISE * scheme.noise:
            scheme = kinds[Kind.DYNAMIC]
        plan[site] = scheme
    return plan


def safer_plan(schemes: Schemes, plan: Plan, harms: Mapping[Site, float], share: float) -> Plan:
    """One that should leave this share of the squared error. Each step removes the most harm for its cost."""
    plan = dict(plan)

    def total() -> float:
        return sum(harms[site] * scheme.noise for site, scheme in plan.items())

    def worth(step: tuple[Site, Scheme]) -> float:
        (site, new), old = step, plan[step[0]]
        return harms[site] * (old.noise - new.noise) / (new.kind.cost - old.kind.cost) / work(schemes, site)

    # An error that is huge, or NaN, says little about how far to go.
    goal = total() * max(share, _LEAST_SHARE) * _MARGIN
    while not is_float(plan):
        steps = [(site, new) for site in plan for new in schemes.ladders[site] if new.kind.cost > plan[site].kind.cost]
        site, plan[site] = max(steps, key=worth)
        if total() < goal:
            break
    return plan


def is_float(plan: Plan) -> bool:
    return all(scheme.kind is Kind.FLOAT for scheme in plan.values())


def in_float(first: Plan, plan: Plan) -> list[tuple[str, str]]:
    """The layers that the plan leaves in float arithmetic, each with the reason."""
    found = []
    for site, scheme in plan.items():
        if scheme.kind is Kind.FLOAT:
            found += [(name, "even rounding its weights does too much harm") for name in site.names]
        elif scheme.kind is Kind.WEIGHTS and site.layers:
            reason = "it takes little time" if first[site] is scheme else "rounding its input does too much harm"
            found += [(name, f"{reason}, but its weights have 8 bits") for name in site.names]
    return found
