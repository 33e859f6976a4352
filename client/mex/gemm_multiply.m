%GEMM_MULTIPLY Multiply matrices in their own precision, through gemmd.
%   D = GEMM_MULTIPLY(A, B) is A * B, for single or double matrices, real or complex.
%
%   D = GEMM_MULTIPLY(A, B, 'Name', value, ...) is Alpha * op(A) * op(B) + Beta * C:
%     'Alpha'             A scalar. By default 1.
%     'C'                 A matrix of the product's size.
%     'Beta'              A scalar. By default 1, if there is a C.
%     'TransA', 'TransB'  'N' for X, 'T' for X.', or 'C' for X'. By default 'N'.
%
%   D is double if A, B or C is.
%
%   See also SGEMM_CU.
