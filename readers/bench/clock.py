"""The bench's clock. Every measurement and every deadline reads it as `clock.now()`.

So a test can put a simulated clock here, and get the same verdict on any machine.
"""

from time import perf_counter

now = perf_counter
