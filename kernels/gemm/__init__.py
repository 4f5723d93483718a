"""Scaled matrix products in FP8 and FP4."""

from tilemark.kernels.gemm.recipes import RECIPES, ScalingType, SwizzleType

__all__ = ["RECIPES", "ScalingType", "SwizzleType"]
