pytest_plugins = ["tests.support.project", "tests.support.databases"]
