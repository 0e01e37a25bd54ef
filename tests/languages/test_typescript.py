import json
import subprocess

import pytest

from tests.support.project import PATIENCE_S


@pytest.fixture
def evaluate(project, node):
    """Gives what a function body returns, or the error that it throws, with `client` at hand."""
    address = project.serve().grpc

    def run(body):
        script = f"""
            import {{ AdminService, Client, RunService }} from "loadplan";
            const client = new Client("{address}", {{ token: "{project.token}" }});
            console.log(JSON.stringify(await (async () => {{ {body} }})().catch((error) => error)));
            client.close();
        """
        return json.loads(subprocess.check_output(node(script), cwd=project.folder, timeout=PATIENCE_S))

    return run


def test_apply_sends_the_files_that_the_engine_asks_for_and_reports_absent_ones(project, evaluate):
    # More names than one error can carry.
    names = [f"sql/{'long-' * 10}{number}.sql" for number in range(200)]
    steps = "".join(f"- sql_file: {name}\n" for name in names)
    project.write("etl/p.yaml", f"name: p\nconnections: {{db: 'sqlite:///db'}}\nsteps:\n{steps}")
    for name in names[1:]:
        project.write(f"etl/{name}", "select 1")

    error = evaluate('return client.apply("etl/p.yaml")')
    assert (error["code"], error["reason"]) == ("INVALID_ARGUMENT", "INVALID_FILE")
    assert [mistake["place"] for mistake in error["mistakes"]] == ["etl/p.yaml:4"]

    project.write(f"etl/{names[0]}", "select 1")
    assert evaluate('return (await client.apply("etl/p.yaml"))[0].name') == "p"


def test_values_keep_their_digits_and_steps_come_through_all_pages(project, evaluate):
    project.write(
        "p.yaml", "name: p\nvars: {n: {type: integer}}\nsteps: [{sleep: 0}, {sleep: 0}, {sleep: 0}]"
    )
    body = """
        await client.apply("p.yaml");
        const run = await client.wait((await client.start("p", { vars: { n: 2n ** 70n + 1n } })).id);
        const paths = [];
        for await (const step of client.steps("last", { pageSize: 2 })) paths.push(step.path);
        return [run.state, run.vars.n, paths];
    """
    assert evaluate(body) == ["succeeded", str(2**70 + 1), ["sleep", "sleep-2", "sleep-3"]]


def test_a_watch_ends_with_its_reader_its_signal_or_a_refusal(project, evaluate):
    project.write("p.yaml", "name: p\nsteps: [{sleep: 0}]")
    body = """
        await client.apply("p.yaml");
        for await (const event of client.watch()) break;
        const failure = (events) => events.next().catch((error) => error.reason ?? error.name);
        return [
            await failure(client.watch({ liveOnly: true }, AbortSignal.timeout(50))),
            await failure(client.watch({ afterSeq: 1000 })),
        ];
    """
    assert evaluate(body) == ["TimeoutError", "OUT_OF_RANGE"]


def test_a_call_gives_up_when_no_engine_answers_in_time(project, evaluate):
    body = f"""
        const nowhere = new Client("unix:{project.folder}/absent.sock", {{ patienceMs: 200 }});
        return nowhere.call(AdminService.describeEngine).finally(() => nowhere.close());
    """
    assert evaluate(body)["code"] == "UNAVAILABLE"
