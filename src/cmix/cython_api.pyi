"""The kernels for other Cython code. Their declarations are in cython_api.pxd."""
