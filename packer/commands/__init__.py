"""The work behind each command that inspects or manages an existing pack."""
