# No embedding: the field receives the scaled conditions.
