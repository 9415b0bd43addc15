"""Image data sets, and the transform between images and flat, standardized points."""
