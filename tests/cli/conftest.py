import pytest

# Its steps leave their names in the file "trace". The step "facts" fails until there is a file "mended".
NIGHTLY = """
    name: nightly
    vars: {day: monday}
    steps:
      - name: extract
        shell: echo extract >> trace
        undo: {shell: "echo unextract >> trace; test ! -e stuck"}
      - name: load
        serial:
          - name: facts
            shell: echo facts >> trace; echo reading row 7; test -e mended || { echo bad row 7 >&2; exit 3; }
      - {name: publish, shell: "echo publish {{ vars.day }} >> trace"}
"""

# Its first step runs until there is a file "go".
SLOW = """
    name: slow
    steps:
      - {name: first, shell: "touch started; until test -e go; do sleep 0.02; done"}
      - {name: second, shell: touch second}
"""


@pytest.fixture
def one_engine(project):
    """Keeps an on-demand engine up, so that a test of many commands does not start one for each."""
    with project.client() as client:
        client.engine()
        yield


@pytest.fixture
def nightly(project):
    project.write("nightly.yaml", NIGHTLY)
    return project


@pytest.fixture
def slow(project):
    project.write("slow.yaml", SLOW)
    return project
