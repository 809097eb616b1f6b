"""The pages that show what the checks found. They read stored results, and never the log."""
