"""A dialect, a rule and a pass that live outside qfuse."""
