"""Writes LLVM IR: the loops, loads, dot products and epilogues that generators share."""
