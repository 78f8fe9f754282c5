"""A Python dataset, an iterable or arrays as a source. Each value of a sample becomes a file.

source    `DatasetSource`, which goes through the samples once and keeps their files in a spool
datasets  the samples and the class names of the objects that people pass in
collect   sorts each sample's values into fields, metadata and a label
encode    turns one value into a file that decodes to the same value
values    recognises tensors, images and numbers without importing their libraries
"""

# How the identity of such a source starts. It looks like an absolute path, so that it is not taken
# to lie in the current folder.
PYTHON_SOURCE = "/python:"
