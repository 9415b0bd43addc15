"""From overrides to plain configs, and from configs to objects. Only this package imports Hydra."""
