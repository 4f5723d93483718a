"""The persistent, warp-specialised kernel for sm_90, in Gluon."""
