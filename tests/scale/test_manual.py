"""The page on scaling out agrees with the commands, and its systemd unit's commands work."""

import re
import shlex

import click
import trustme

from loadplan_cli.main import loadplan
from tests.support.needs import ROOT
from tests.support.project import free_port

PAGE = (ROOT / "docs/how-to/scale-out.md").read_text()


def test_the_page_names_only_flags_that_the_commands_have():
    for name in ("serve", "worker"):
        command = loadplan.get_command(click.Context(loadplan), name)
        table = re.search(rf"\| Flag of `{name}`.*?\n\n", PAGE, re.DOTALL)[0]
        used = re.findall(r"--[a-z-]+", " ".join(re.findall(rf"loadplan {name} .*", PAGE)))
        named = {*used, *re.findall(r"^\| `(--[a-z-]+)", table, re.MULTILINE)}
        assert len(named) > 3
        assert named <= {flag for option in command.params for flag in option.opts}


def test_the_units_commands_run_a_task_over_tls(cluster, postgres_url):
    project, authority, address = cluster.project, trustme.CA(), f"127.0.0.1:{free_port()}"
    certificate = authority.issue_cert("127.0.0.1")
    certificate.cert_chain_pems[0].write_to_path(project.folder / "chain.pem")
    certificate.private_key_pem.write_to_path(project.folder / "key.pem")
    authority.cert_pem.write_to_path(project.folder / "ca.pem")
    here = PAGE.replace("/etc/loadplan/", "").replace("0.0.0.0:7420", address)
    serve, worker = (shlex.split(line) for line in re.findall(r"ExecStart=\S+ ([^`\n]+)", here))

    broker = {"LOADPLAN_BROKER": cluster.broker.url}
    project.serve(*serve[1:], env=broker | {"LOADPLAN_STORE": postgres_url})
    token = project.cli("token", "create", "workers", "--role", "worker").stdout
    reach = {"LOADPLAN_SERVER": address, "LOADPLAN_TOKEN": token, "LOADPLAN_TLS_ROOT": "ca.pem"}
    project.spawn(*worker, env=broker | reach | {"WHO": "the worker"})
    project.cli("run", project.write("p.yaml", "name: p\nsteps: [{shell: echo $WHO, queue: big-memory}]"))
    assert "the worker" in project.cli("logs", "last").stdout
