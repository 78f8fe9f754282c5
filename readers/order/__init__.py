"""The order of an epoch. Everything in this folder is arithmetic on its arguments."""
