"""`--boxes`: reads the annotations of a detection dataset, and makes them the samples' labels.

| Module               | Job                                                        |
|----------------------|------------------------------------------------------------|
| `annotations`        | what every format is parsed into, and the faults in it     |
| `files`              | lists and reads annotation files, in the source or outside |
| `opening`            | tells which format a value of `--boxes` has                |
| `coco`, `yolo`, `voc`| one parser each                                            |
| `matching`           | finds the sample that an annotation is about               |
| `apply`              | the stage of `arrange`: labels, classes and splits         |

No image is read here.
"""
