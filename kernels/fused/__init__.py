"""A tensor-parallel layer: a scaled GEMM whose partial outputs are allreduced, tile by tile as they are finished."""
