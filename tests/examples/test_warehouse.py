import json
import subprocess

from tests.support.databases import query
from tests.support.needs import real_data

REVENUE = "select country, revenue from revenue_by_country order by revenue desc"
SAMPLE_REVENUE = [("USA", 6.95), ("Germany", 3.96), ("Brazil", 1.99)]


def warehouse(project, select):
    return query(f"sqlite:///{project.folder}/out/warehouse.db", select)


def test_the_sample_shop_loads_again_and_again(example):
    project = example("warehouse")
    for _ in range(2):
        project.cli("run", "pipeline.yaml")
        assert warehouse(project, REVENUE) == SAMPLE_REVENUE


def test_chinook_loads_to_the_cent_over_an_earlier_load(example):
    chinook, project = real_data("chinook.sqlite"), example("warehouse")
    project.cli("run", "pipeline.yaml")
    project.cli("run", "pipeline.yaml", "--var", f"source=sqlite:///{chinook}")
    assert warehouse(project, "select count(*), sum(amount_cents) from fact_sales") == [(2240, 232860)]
    assert warehouse(project, REVENUE)[0] == ("USA", 523.06)
    assert "2328.60" in project.cli("logs", "last", "show").stdout


def test_facts_that_do_not_add_up_are_not_published(example):
    project = example("warehouse")
    project.cli("run", "pipeline.yaml")
    shop = f"sqlite:///{project.folder}/out/shop.db"
    query(shop, "delete from InvoiceLine where InvoiceLineId = 2")
    done = project.cli("run", "pipeline.yaml", "--var", f"source={shop}", exit=1)
    assert "invoice 1 was billed 2.98 and has facts of 0.99" in done.stdout + done.stderr
    assert warehouse(project, REVENUE) == SAMPLE_REVENUE


def test_the_demo_fails_is_mended_and_restarts_without_its_extracts(example):
    project = example("warehouse")
    project.serve()  # spares each command the start of an engine
    for _ in range(2):
        shown = subprocess.check_output(
            ["./demo.sh"], cwd=project.folder, env=project.env, stderr=subprocess.STDOUT, text=True
        )
        assert "invoice line 4 names the unknown track 33" in shown
        assert "12.90" in shown
    assert warehouse(project, REVENUE) == SAMPLE_REVENUE
    events = map(json.loads, project.cli("events", "last", "--json").stdout.splitlines())
    restarted = {event["step"].split("/")[0] for event in events if event["attempt"] == 2 and event["step"]}
    assert restarted == {"facts", "check", "publish"}
