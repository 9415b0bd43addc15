# Map a shifted domain's features to a labeled domain's.
name: adapt  # Name of the task, which task= sets.
