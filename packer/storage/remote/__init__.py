"""Storage behind URLs: S3, HTTP and other fsspec file systems."""
