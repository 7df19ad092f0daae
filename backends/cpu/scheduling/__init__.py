"""The passes that decide how each kernel runs and how each tensor is stored. Nothing here needs LLVM."""
