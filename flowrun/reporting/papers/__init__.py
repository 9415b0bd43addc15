"""The figures of Chen et al. (2018) and Liu et al. (2022), drawn from ordinary runs."""
