"""Tables of labels and numbers: the one place where they are read and written.

Each module imports only those listed before it:

- `labels`: from a value to its label.
- `table`: a table, and the schema that says what its columns must be.
- `factors`: labels that are made of several columns.
- `times`: dates, periods and durations as numbers.
- `cells`: from raw columns to labels and numbers.
- `frames`: from the columns of other libraries to raw ones.
- `read`, `write`: data frames and files.
- `document`: TOML files that hold tables.

Arrow and pandas are slow to import, and a small problem needs neither. So they are imported inside
the functions that use them.
"""
