%SGEMM_CU Multiply real matrices in single precision, through gemmd.
%   C = SGEMM_CU(A, B) rounds A and B to single, multiplies them, and returns a double matrix.
%
%   See also GEMM_MULTIPLY.
