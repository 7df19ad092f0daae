"""One package for each dialect: its spec, its extra checks and its reference semantics."""
