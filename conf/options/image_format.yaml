bit_depth: null  # Number of bits that images of more than 8 bits use. The default is inferred from their values.
