"""A small mutable model of LLVM IR, its analyses, and the one door to llvmlite."""
