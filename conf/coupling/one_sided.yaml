# Draws from only the distribution at which the objective starts its solve.
_target_: flowrun.data.couplings.base.OneSided
