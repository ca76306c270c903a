"""Passes from LLVM IR to LLVM IR. Each changes a module in place."""
