# The straight path of rectified flow.
_target_: flowrun.interpolants.Linear
