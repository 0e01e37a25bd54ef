def test_a_run_cannot_take_the_name_of_the_newest(project):
    project.write("p.yaml", "name: p\nsteps: [{sleep: 0}]")
    assert "newest run" in project.cli("run", "p.yaml", "--id", "last", exit=2).stderr


def test_a_child_that_came_with_its_parents_file_restarts_from_that_file(project):
    text = "name: p\nsteps: [{call: kid}]\n---\nname: kid\nsteps: [{name: a, shell: '%s'}]"
    project.write("p.yaml", text % "false")
    project.cli("run", "p.yaml", exit=1)
    project.write("p.yaml", text % "true")
    project.cli("restart", project.status()["steps"][0]["child_run"], "--latest")
