def test_a_run_cannot_take_the_name_of_the_newest(project):
    project.write("p.yaml", "name: p\nsteps: [{sleep: 0}]")
    assert "newest run" in project.cli("run", "p.yaml", "--id", "last", exit=2).stderr
