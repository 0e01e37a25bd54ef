"""The exit statuses."""

OK = 0
ENDED_OTHERWISE = 1
BAD_INPUT = 2
REFUSED = 3
UNREACHABLE = 4
BUG = 70

# As a shell reports a death by SIGINT and by SIGPIPE.
INTERRUPTED = 130
CLOSED_PIPE = 141
