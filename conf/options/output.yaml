# @package _global_
overwrite: false  # Allow out= to replace a file that flowrun did not write.
