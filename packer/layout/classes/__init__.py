"""The classes of a pack: `lists` reads what `--classes` names, and `ids` numbers the classes."""
