"""The public kernels, and the code that computes, caches and tests their matrices."""
