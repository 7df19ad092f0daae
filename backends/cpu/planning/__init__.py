"""Decides how each kernel runs and how each tensor is stored. Nothing here needs LLVM."""
