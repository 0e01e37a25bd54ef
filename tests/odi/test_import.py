import pytest

from loadplan_machines.errors import InvalidFile
from loadplan_machines.language.definition import OnException
from loadplan_machines.odi import convert
from tests.language.files import documents
from tests.support.needs import real_data


def step(step_type, name, *children, **fields):
    return {"LpStepType": step_type, "LpStepName": name, **fields}, children


def scenario(name, **fields):
    return step("RS", name, **{"ScenName": name, "ScenVersion": "001", "RestartType": "RN", **fields})


def odi_object(kind, fields):
    lines = "".join(f'<Field name="{name}"><![CDATA[{value}]]></Field>\n' for name, value in fields.items())
    return f'<Object class="com.sunopsis.dwg.dbobj.{kind}">\n{lines}</Object>\n'


def export(*roots, extra="", **plan):
    """An export whose steps are listed backwards, so that only their fields give their order."""
    objects = []

    def add(steps, parent):
        for order, (fields, children) in enumerate(steps):
            usual = {
                "ILpStep": len(objects) + 1,
                "ParILpStep": parent,
                "StepOrder": order * 5,
                "IndEnabled": 1,
            }
            fields = usual | {"ExceptBehavior": "R", "StepTimeout": 0, "VarName": "null"} | fields
            objects.append(odi_object("SnpLpStep", fields))
            add(children, fields["ILpStep"])

    add(roots, "null")
    body = odi_object("SnpLoadPlan", {"LoadPlanName": "Nuit d'été", "MaxCecLpr": 0} | plan) + "".join(
        objects[::-1]
    )
    head = '<?xml version="1.0" encoding="ISO-8859-1"?>\n'
    return f"{head}<SunopsisExport>\n{body}{extra}</SunopsisExport>".encode("latin-1")


def imported(xml):
    return [document.pipeline for document in documents(convert(xml, "lp.xml").encode())]


def import_and_run(project, export_file, *args, exit=0):
    """The arguments of each call of a stand-in startscen.sh, which fails for the scenario BAD."""
    project.write("startscen.sh", '#!/bin/sh\necho "$1|$2|$3" >> calls\n[ "$1" != BAD ]\n').chmod(0o755)
    project.write("plan.yaml", project.cli("import", "odi", export_file).stdout)
    project.cli("validate", "plan.yaml")
    project.cli("run", "plan.yaml", *args, exit=exit)
    return (project.folder / "calls").read_text().splitlines()


def test_a_real_export_imports_and_runs(project):
    assert import_and_run(project, real_data("LP_Test_Load_Plan.xml")) == ["TEST_PACKAGE|001|GLOBAL"]
    assert project.states() == {"Serial": "succeeded", "Serial/TEST_PACKAGE": "succeeded"}


def test_a_plan_with_every_type_of_step_runs_in_its_order(project):
    odd = "it's {{{ 1 }} {% if $(x) %} é"
    xml = export(
        step(
            "SE",
            "root",
            scenario("FIRST", ContextCode="DEV", ScenVersion="-1"),
            scenario("OFF", IndEnabled=0),
            step("PA", "both", scenario("SAME"), scenario("SAME", StepPriority=9), step("SE", "empty")),
            step(
                "CS",
                "size",
                step("CE", "else", scenario("SMALL")),
                step("CW", "odd", scenario("ODD"), VarOp="=", VarValue=odd),
                step("CW", "large", scenario("LARGE"), VarOp=">", VarValue=9),
                VarName="DW.ROWS",
            ),
            scenario("BAD", ExceptBehavior="I", ILpStepExcept=99),
            scenario(odd),
        ),
        step("EX", "on error", scenario("PAGE"), ILpStep=99),
    )
    (project.folder / "lp.xml").write_bytes(xml)
    calls = import_and_run(project, "lp.xml", "--var", "DW_ROWS=10", "--var", "context=PROD")
    assert calls == ["FIRST|-1|DEV"] + [
        f"{name}|001|PROD" for name in ("SAME", "SAME", "LARGE", "BAD", "PAGE", odd)
    ]


def test_settings_are_carried_over():
    inner = scenario("A", RestartType="RT", StepTimeout=60, StepPriority=7, SessKeywords="dim, daily")
    both = step("PA", "both", inner, RestartType="PF", MaxParError=2)
    root = step("SE", "root", both, RestartType="SC", StepTimeout=5, ILpStepExcept=9)
    plan, child = imported(export(root, step("EX", "page", ILpStep=9), MaxCecLpr=2, CecLprBehavior="E"))
    [both] = plan.root.steps
    [call] = both.steps
    assert (plan.name, plan.max_active_runs, plan.overlap) == ("Nuit d'été", 2, "reject")
    assert (plan.root.restart, plan.root.timeout_s, plan.root.exception) == (
        "all_children",
        5,
        OnException("page"),
    )
    assert (both.restart, both.max_errors) == ("failed_children", 2)
    assert (call.restart, call.timeout_s, call.args["keywords"]) == ("failed_task", 60, ["dim", "daily"])
    assert (call.args["call"], child.root.steps[0].priority) == (child.name, 7)


def test_a_root_that_ignores_stays_a_step():
    [root] = imported(export(step("SE", "root", scenario("A"), ExceptBehavior="I")))[0].root.steps
    assert (root.name, root.exception) == ("root", OnException(ignore=True))


def test_names_are_made_valid_and_distinct():
    labels = ["a/b", "a_b", "a_b-2", "a/b", "@x", "007", "true"]
    plan, *children = imported(export(step("SE", "root", *map(scenario, labels)), LoadPlanName="007-001"))
    assert [each.name for each in plan.root.steps] == [
        "a_b",
        "a_b-2",
        "a_b-2-2",
        "a_b-3",
        "_x",
        "007",
        "true",
    ]
    assert len({each.name for each in [plan, *children]}) == 7


@pytest.mark.parametrize(
    ("odd", "field"),
    [
        (step("XX", "odd"), "LpStepType 'XX'"),
        (step("CW", "odd"), "LpStepType 'CW'"),
        (step("SE", "odd", RestartType="PF"), "RestartType 'PF'"),
        (step("SE", "odd", ExceptBehavior="Z"), "ExceptBehavior 'Z'"),
        (step("SE", "odd", ILpStepExcept=1), "ILpStepExcept '1'"),
        (step("SE", "odd", ParILpStep=77), "ParILpStep '77'"),
        (step("SE", "odd", ParILpStep=50, ILpStep=50), "ParILpStep '50'"),
        (step("SE", "odd", StepTimeout="-5"), "StepTimeout '-5'"),
        (step("SE", "odd", NewField="x"), "NewField 'x'"),
        (step("CS", "case", step("CW", "odd", VarOp="GE", VarValue=1), VarName="V"), "VarOp 'GE'"),
        (scenario("odd", ScenVersion="null"), "ScenVersion has no value"),
        (scenario("odd", LagentName="AGENT"), "LagentName 'AGENT'"),
        (step("SE", "s", scenario("odd"), scenario("b", StepOrder=0)), "StepOrder '0'"),
    ],
)
def test_what_is_not_understood_is_refused_by_step_and_field(odd, field):
    xml = export(step("SE", "root", odd))
    with pytest.raises(InvalidFile) as refusal:
        convert(xml, "lp.xml")
    [mistake] = refusal.value.mistakes
    assert "step 'odd'" in mistake.message
    assert field in mistake.message
    assert field.split()[0].encode() in xml.splitlines()[mistake.line - 1]


def nested(depth):
    return step("SE", "s", nested(depth - 1)) if depth else scenario("A")


LAUGHS = "".join(f'<!ENTITY a{n + 1} "&a{n};&a{n};">' for n in range(60))


@pytest.mark.parametrize(
    ("xml", "cause"),
    [
        (export(nested(1), extra=odi_object("SnpLpStepVar", {"VarName": "V"})), "SnpLpStepVar, VarName V"),
        (export(nested(1), step("EX", "page", scenario("A", ExceptBehavior="I"))), "inside a handler"),
        (export(nested(1), nested(1)), "one root step"),
        (export(nested(100)), "64 deep"),
        (export(nested(1))[:-40], "not valid XML"),
        (export(nested(1)).replace(b"ISO-8859-1", b"Klingon"), "encoding"),
        (
            f'<!DOCTYPE a [<!ENTITY a0 "x">{LAUGHS}]><SunopsisExport>&a60;</SunopsisExport>'.encode(),
            "entities",
        ),
        (b"<html/>", "not an ODI export"),
        (b"<SunopsisExport/>", "one load plan"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_an_export_that_cannot_be_imported_whole_is_refused(xml, cause):
    with pytest.raises(InvalidFile, match=cause):
        convert(xml, "lp.xml")
