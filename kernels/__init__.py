"""What tilemark runs: teams, collectives and scaled GEMM. A library in its own right."""
