# A discrete planar flow (Rezende and Mohamed 2015).
_target_: flowrun.models.flows.planar.PlanarFlow
depth: 32  # Number of layers.
