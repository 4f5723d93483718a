"""Scaled matrix products in FP8 and FP4."""

from tilemark.kernels.gemm.calls import scaled_grouped_mm, scaled_mm
from tilemark.kernels.gemm.recipes import RECIPES, ScalingType, SwizzleType

__all__ = ["RECIPES", "ScalingType", "SwizzleType", "scaled_grouped_mm", "scaled_mm"]
