# @package _global_
run: ???  # The run, as a name under output_dir or as a directory.
trust: false  # Allow the run to import code that is not part of flowrun.
