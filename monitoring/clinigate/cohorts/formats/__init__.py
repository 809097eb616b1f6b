"""Each kind of table, as a header and blocks of rows."""
