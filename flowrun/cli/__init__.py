"""The command line: parsing, help, sweeps, and one adapter for each command. Only this package prints."""
