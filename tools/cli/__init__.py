"""The `qfuse` command. Each subcommand is a module with a docstring for its help, `define_flags` and `execute`."""
