"""The commands that work on files, with no engine."""

import json

import jsonschema
import pytest
import yaml

from tests.support.needs import real_data

ROUTES = """
    name: p
    exceptions: {page: {shell: echo}}
    steps:
      - name: load
        serial:
          - {name: end, shell: echo, undo: {shell: echo}}
          - {name: 'a "b" <i>', shell: echo, retry: 2, exception: page, on_failure: {goto: end}}
      - {name: end, shell: echo}
"""


def test_init_writes_a_pipeline_that_runs_and_fits_its_schema_and_never_overwrites(project):
    assert "loadplan logs" in project.cli("init", "new").stderr
    file = project.folder / "new/pipeline.yaml"
    schema_name = file.read_text().splitlines()[0].removeprefix("# yaml-language-server: $schema=")
    jsonschema.validate(yaml.safe_load(file.read_text()), json.loads((file.parent / schema_name).read_text()))
    project.cli("run", "new/pipeline.yaml")
    assert project.cli("logs", "last", "greet").stdout == "Hello, world. Sales came to 200.\n"

    file.write_text("mine")
    assert "Kept new/pipeline.yaml" in project.cli("init", "new").stdout
    assert file.read_text() == "mine"


def test_validate_reports_on_every_file_and_starts_no_engine(project):
    project.write("good.yaml", "name: good\nconnections: {db: 'sqlite:///x'}\nsteps: {sql_file: sql/a.sql}")
    project.write("sql/a.sql", "select 1")
    project.write("caller.yaml", "name: caller\nsteps: {call: bad}")
    project.write("bad.yaml", "name: bad\nsteps:\n  - {shell: echo, timeuot: 1}")
    project.write("sync.yaml", "name: reporting\nsource: sqlite:///a\ntarget: sqlite:///b")
    project.write("half.yaml", "name: reporting\nsource: sqlite:///a\ntagret: sqlite:///b")
    files = ("good.yaml", "caller.yaml", "gone.yaml", "sync.yaml", "half.yaml")

    done = project.cli("validate", *files, exit=2)
    assert done.stdout == "good.yaml: valid (good)\nsync.yaml: valid (reporting)\n"
    for part in ("bad.yaml:3: ", "gone.yaml: no such file", "half.yaml:3: ", "'target'"):
        assert part in done.stderr
    results = json.loads(project.cli("validate", *files, "--json", exit=2).stdout)
    assert [bool(result["mistakes"]) for result in results] == [False, True, True, False, True]
    assert not project.home.exists()


def test_graph_draws_a_tree(project):
    project.write("p.yaml", ROUTES)
    assert project.cli("graph", "p.yaml").stdout.splitlines() == [
        "p",
        "├─ load  serial",
        "│  ├─ end  shell",
        "│  │  └─ @undo/shell  shell",
        '│  └─ a "b" <i>  shell; retry: 2; exception: page; on_failure: goto end',
        "├─ end  shell",
        "└─ @exception/page  serial",
        "   └─ shell  shell",
    ]


def test_a_flowchart_escapes_names_and_routes_to_the_later_step(project):
    project.write("p.yaml", ROUTES)
    lines = [
        line.strip() for line in project.cli("graph", "p.yaml", "--format", "mermaid").stdout.splitlines()
    ]

    def nodes(label):
        return [line.partition("[")[0] for line in lines if line.endswith(f'["{label} (shell)"]')]

    (source,), (_earlier, later) = nodes("a #34;b#34; #60;i#62;"), nodes("end")
    assert f"{source} -. on failure .-> {later}" in lines


def test_an_imported_load_plan_validates(project):
    project.write("plan.yaml", project.cli("import", "odi", real_data("LP_Test_Load_Plan.xml")).stdout)
    assert "plan.yaml: valid" in project.cli("validate", "plan.yaml").stdout


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["stauts"], "'status'"),
        (["run"], "FILE-or-NAME"),
        (["run", "p.yaml", "--var", "day"], "NAME=VALUE"),
        (["prune", "--older-than", "ages"], "duration"),
        (["status", "--attempt", "99999999999"], "--attempt"),
        (["status", "\udcff"], "UTF-8"),
        (["graph", "."], "directory"),
        (["import", "odi", "gone.xml"], "gone.xml: no such file"),
        (["backup", "gone/copy"], "gone: no such folder"),
    ],
)
def test_bad_input_gives_status_2_and_its_cause(project, command, message):
    done = project.cli(*command, exit=2)
    assert (done.stdout, message in done.stderr) == ("", True)


def test_graph_names_a_steps_kind_once(project):
    project.write("p.yaml", "name: p\nsteps: {name: cubes, call: refresh, mode: async}")
    assert project.cli("graph", "p.yaml").stdout == "p\n└─ cubes  call: refresh; mode: async\n"
