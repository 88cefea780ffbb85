"""An index's table: its vectors, ids, attributes and filters, its version and its changes."""
