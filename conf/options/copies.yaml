# @package _global_
allow_copies: false  # Allow a kernel flow to return copies of its training rows.
