"""Quantisers for every recipe, and the way back. They run on a GPU or in the interpreter."""

from tilemark.kernels.gemm.quantize.api import prepare_quantize, quantize
from tilemark.kernels.gemm.quantized import ROUNDINGS, Quantized

__all__ = ["ROUNDINGS", "Quantized", "prepare_quantize", "quantize"]
