"""Helper kernels, one to a file. `job.HelperModule` says what such a file has."""
