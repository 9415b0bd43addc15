# Vectors, which are fitted by the model's default objective.
