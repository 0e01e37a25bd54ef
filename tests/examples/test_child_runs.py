from tests.support.databases import query

COUNTS = {"regions": 2, "countries": 3, "locations": 3, "departments": 4, "employees": 5}


def hr(project, *statements):
    return query(f"sqlite:///{project.folder}/out/hr.db", *statements)


def counts(project):
    return {table: hr(project, f"select count(*) from {table}")[0][0] for table in COUNTS}


def test_five_children_load_their_tables_and_are_reported(example):
    project = example("child-runs")
    project.cli("run", "pipeline.yaml")
    assert counts(project) == COUNTS
    assert hr(project, "select postal_code from locations where city = 'Oslo'") == [("0150",)]
    report = (project.folder / "out/report.html").read_text()
    assert all(f"load-{table}" in report for table in COUNTS)


def test_a_failed_child_is_reported_and_restarted(example):
    project = example("child-runs")
    employees = project.folder / "data/employees.csv"
    employees.rename(project.folder / "late.csv")
    project.cli("run", "pipeline.yaml", "--id", "r", exit=1)
    assert "there is no file" in (project.folder / "out/report.html").read_text()
    (project.folder / "late.csv").rename(employees)
    project.cli("restart", "r")
    assert counts(project) == COUNTS


def test_a_table_chooses_the_pipelines_and_their_versions(example):
    project = example("child-runs")
    project.cli("apply", "pipeline.yaml")
    project.write("newer.yaml", 'name: load-regions\nlabel: "002"\nsteps: [{fail: the second version}]')
    project.cli("apply", "newer.yaml")
    project.cli("run", "from-table.yaml")
    assert counts(project) == COUNTS

    hr(project, "update loads set version = '002' where pipeline = 'load-regions'")
    project.cli("run", "from-table.yaml", exit=1)
    assert "the second version" in (project.folder / "out/report.csv").read_text()
