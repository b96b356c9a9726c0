/* Stands for the real cuBLAS behind the preloaded library. It says which calls reach it. */
#include <stdio.h>
#include <stdlib.h>

#define REACHED(name) int name(void) { return puts("real " #name) < 0; }
#define CREATES(name) int name(void **result) { *result = malloc(1); return 0; }
#define SETS(name) int name(void) { return 0; }

CREATES(cublasCreate_v2)
CREATES(cublasLtMatmulDescCreate)
CREATES(cublasLtMatrixLayoutCreate)
SETS(cublasSetStream_v2)
SETS(cublasSetMathMode)
SETS(cublasLtMatmulDescSetAttribute)
SETS(cublasLtMatmulDescInit_internal)
REACHED(cublasSgemm_v2)
REACHED(cublasDgemm_v2)
REACHED(cublasStrsmBatched)
REACHED(cublasLtMatmul)
