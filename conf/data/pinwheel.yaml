# Curved blades around the origin.
_target_: flowrun.data.synthetic.Pinwheel
blades: 5  # Number of blades.
