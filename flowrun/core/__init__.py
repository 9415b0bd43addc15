"""Utilities that know nothing about flows: errors, option types, files, devices and process groups."""
