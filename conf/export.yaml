# Write a sampler that runs without flowrun.
#
#   flowrun export run=distilled out=sampler.onnx
#   flowrun export run=mine out=sampler.pt2 steps=50
defaults:
  - common
  - options/run
  - options/output
  - solver: euler
  - _self_

out: ???  # Output file: .pt2 for torch.export, or .onnx.
steps: null  # Number of network evaluations of a fixed-step solve. The default is the step count of a distilled flow.
rounded: false  # Put a table's values on their grids and within their bounds, as `sample` does.
guidance: 0.0  # Guidance weight, for a flow of labeled images.
