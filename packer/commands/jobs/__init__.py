"""`packer run`: the nightly work for several packs.

A *job* builds one pack, verifies it and runs `gc` on it. `jobs_file` reads the TOML file that
lists the jobs, `runner` runs them, and `metrics` words their results for Prometheus. `update` is
`packer update`, the nightly build of one pack that needs no jobs file.
"""
