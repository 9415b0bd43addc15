"""One module for each command. Its `main` takes the keys of conf/<command>.yaml, or a `Job`."""
