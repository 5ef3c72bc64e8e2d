"""The CPU back end: LLVM with explicit SIMD, and threads."""
