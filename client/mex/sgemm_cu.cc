// C = sgemm_cu(A, B): doubles in and out, multiplied in single precision.
#include "support.h"

void mexFunction(int nlhs, mxArray** plhs, int nrhs, const mxArray** prhs) {
  using namespace gemm;
  plhs[0] = mex::Guarded([&] {
    if (nrhs != 2 || nlhs > 1) mex::Refuse("call it as C = sgemm_cu(A, B)");
    const View a = mex::ViewOf(prhs[0], "A");
    const View b = mex::ViewOf(prhs[1], "B");
    if (mxIsComplex(prhs[0]) || mxIsComplex(prhs[1])) {
      mex::Refuse("A and B must be real; gemm_multiply takes complex matrices");
    }
    return mex::Multiply(a, b,
                         {.compute_type = ElementType::kF32, .result_type = ElementType::kF64});
  });
}
