# Independent draws from the source and the data.
_target_: flowrun.data.couplings.base.Independent
