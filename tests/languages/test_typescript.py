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
            import {{ AdminService, Client, LoadplanError, RunService, withSource }} from "loadplan";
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


def sent_when_asked_for(evaluate, name):
    """The files that go to a server which wants this one, or the client's refusal."""
    body = f"""
        const needed = Object.create(LoadplanError.prototype);
        needed.neededFiles = [{json.dumps(name)}];
        const send = async ({{ files }}) => Object.keys(files)[1] ?? Promise.reject(needed);
        return withSource("p.yaml", send).catch((error) => error.message);
    """
    return evaluate(body)


def test_a_server_gets_only_the_files_that_the_pipeline_names(project, evaluate):
    text = """
        workdir: sql # there
        steps:
          - {sql_file: ./my café (1).sql}
          - sql_file: "deep\\/caf\\u00e9.sql"
          - call: refresh-cubes
    """
    named = ["sql/my café (1).sql", "sql/deep/café.sql", "refresh-cubes.yaml"]
    others = ["notes.txt", "café.sql", "cubes.yaml", "sql/refresh-cubes.yaml", str(project.home / "token")]
    for name in *named, *others[:-1]:
        project.write(name, "content")
    (project.folder / "p.yaml").write_text(text, "utf-16", newline="\r\n")
    assert [sent_when_asked_for(evaluate, name) for name in named] == named
    for name in others:
        assert sent_when_asked_for(evaluate, name).endswith("which p.yaml does not name")


def test_a_number_that_json_lacks_is_refused_and_not_sent_as_null(evaluate):
    body = 'return client.start("p", { vars: { rates: [NaN] } }).catch((error) => error.message)'
    assert evaluate(body) == "a variable cannot hold NaN"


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
