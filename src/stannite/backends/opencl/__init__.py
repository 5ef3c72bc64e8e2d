"""The OpenCL back end: kernels for any GPU, built by its driver."""
