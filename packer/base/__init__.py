"""The basics that every other folder uses: errors, messages, limits and the process pool."""
