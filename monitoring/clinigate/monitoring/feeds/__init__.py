"""What monitoring stands on: the log, the outcomes that come for it, and vendors' scores.

Times are seconds since 1970, and a span includes its start but not its end. Only the modules that read users'
files, and `silent_runs`, import libraries that the server does without.
"""
