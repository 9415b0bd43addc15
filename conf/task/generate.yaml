# Map the source, by default noise, to the data.
