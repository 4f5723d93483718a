"""Allreduce and the tile collectives."""
