"""The names that people usually give to columns, as `normal_column` spells them."""

import re

TRIAL_ROWS = 300  # a guess about a column looks at so many of its cells
LISTED_IN_MESSAGES = 20  # the most names of columns that one message shows

_MEDIA = "(?:image|img|audio|wav|photo|clip|video)"

FILE_NAME = re.compile(
    rf"(?:{_MEDIA}_?)?(?:file_?(?:name|path)?|path|fname)s?|{_MEDIA}(?:s|_?name)?"
)
# These may name files too, but are less likely to.
ID_NAME = re.compile(rf"(?:(?:{_MEDIA}|file|sample)_?)?id|id_code|name|key")
LABEL_NAME = re.compile(
    r"(?:label|class|target|tag)(?:e?s|_?(?:name|id|index))?|categor(?:y|ies)|y"
)
CAPTION_NAME = re.compile(
    r"(?:\w+_)?(?:text|caption|transcript|transcription|sentence|prompt|description)s?"
)
REMARK_NAME = re.compile("(?:comment|note|remark)s?")
# Unlike `split`, these have other meanings too.
POSSIBLE_SPLIT_NAMES = ("set", "subset", "partition", "fold", "usage", "phase")
