"""Reads users' containers into validated tables. `reader.read_table` is the entry point."""
