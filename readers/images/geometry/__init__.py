"""torchvision's crops, resizes, padding and flips, with the same random distributions.

Each is a `step.GeometryStep`. The number and the order of a step's random draws decide the
augmentations for a seed, so they must not change.

`moves` gives masks the steps that their image gets.
"""
