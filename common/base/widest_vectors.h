#pragma once

// An attribute for loops that x86-64's baseline instructions make slower than the memory. The
// loader picks a version for the processor, before ThreadSanitizer can run. Clang refuses it on
// templates.
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__) && !defined(__clang__)
#define GEMM_WIDEST_VECTORS gnu::target_clones("avx512f", "avx2", "default")
#else
#define GEMM_WIDEST_VECTORS
#endif
