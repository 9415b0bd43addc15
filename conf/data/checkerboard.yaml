# A uniform distribution on alternate squares.
_target_: flowrun.data.synthetic.Checkerboard
