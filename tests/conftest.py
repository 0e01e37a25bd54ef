import signal

pytest_plugins = ["tests.support.project", "tests.support.databases"]

# A shell's background job ignores SIGINT, and the commands under test would inherit that and miss Ctrl-C.
signal.signal(signal.SIGINT, signal.default_int_handler)
