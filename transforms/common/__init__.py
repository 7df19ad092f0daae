"""Passes and analyses that serve every level of the IR."""
