"""Back ends: LLVM IR to PTX, and thread IR to AMD and CPU code."""
