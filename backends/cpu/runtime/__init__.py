"""Turns LLVM IR into machine code, and makes it callable from Python."""
