"""Storage behind URLs: S3, HTTP and other fsspec file systems.

A `Store` here asks one of the `clients`. Each request of a client goes through `retry`, which asks
`failures` whether another try may work. `watchdog` ends a wait that a library would never end.
"""
