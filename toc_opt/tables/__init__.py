"""Tables of labels and numbers: the one place where they are read and written."""
