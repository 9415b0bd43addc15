# An unnormalized density, which is fitted by density matching.
