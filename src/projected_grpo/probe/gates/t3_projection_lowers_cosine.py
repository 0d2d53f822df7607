"""T3: projection lowers the gradient's cosine with the direction."""

from projected_grpo.probe.gates.gate import Gate, outcome_of, unfinished
from projected_grpo.probe.gates.stages import Stages
from projected_grpo.stats import mean

MIN_LOWERED = 0.80
LOW_FIRED = 0.5


def t3(stages: Stages) -> Gate:
    projected = stages.probed("projected")
    cosines = list(zip(projected.by_step("mean_cos_in"), projected.by_step("mean_cos_out"), strict=True))
    known = [(before, after) for before, after in cosines if before is not None and after is not None]
    lowered = sum(after < before for before, after in known)
    share, fired = lowered / len(cosines), mean(projected.by_step("frac_fired"))
    warnings = unfinished(projected)
    if fired is not None and fired <= LOW_FIRED:
        warnings.append(f"projection fired in only {fired:.0%} of modules; expected over {LOW_FIRED:.0%}")
    return Gate(
        "T3",
        outcome_of(share >= MIN_LOWERED if known else None),
        share if known else None,
        f"cos_out < cos_in in {lowered}/{len(cosines)} steps" if known else "too little data: no step has cosines",
        f">= {MIN_LOWERED:.0%}",
        details={"run": projected.name, "lowered": lowered, "steps": len(cosines), "frac_fired": fired},
        warnings=warnings,
    )
