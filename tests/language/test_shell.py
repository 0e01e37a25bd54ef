"""Values in scripts, checked against the real bash. In these scripts V stands for {{ vars.v }}."""

import re
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loadplan_machines.language.shell import render_shell, shell_placements
from loadplan_machines.language.templates import TemplateError
from tests.language.fuzzing import seeded

NASTY = "a[$(touch made)]  'b' \"c\" `touch made` \\ \\\\ $HOME {{ 1 }} * ~ !! é\t\r\x01\x7f\nEND\n) } # -n\\"
pieces = st.sampled_from(
    [*"'\"\\$`\n\r\t *?[]{}()<>|&;#!~=-é\x01\x7f", "$(touch made)", "END", "\\x41", "😀"]
)
texts = st.lists(pieces | st.characters(codec="utf-8", exclude_characters="\0"), max_size=8).map("".join)


def written(script):
    return re.sub(r"(?<![A-Z])V(?![A-Z])", "{{ vars.v }}", script)


@pytest.fixture
def bash(tmp_path):
    def run(script, value):
        rendered = render_shell(written(script), {"vars": {"v": value}})
        done = subprocess.run(
            ["bash", "-e", "-o", "pipefail", "-c", rendered], cwd=tmp_path, capture_output=True, input=b""
        )
        assert not (tmp_path / "made").exists(), rendered
        assert done.returncode == 0, (done.stderr, rendered)
        return done.stdout.decode()

    return run


# Each prints the value, and nothing else.
PRINTERS = [
    "printf %s V",
    'printf %s "V"',
    "printf %s 'V'",
    "printf %s ''V\"\"",
    'unset x; printf %s "$xV"',
    'x=V; printf %s "$x"',
    'export x=V; printf %s "$x"',
    'f() { local x=V; printf %s "$x"; }; f',
    'a=(1 V); printf %s "${a[1]}"',
    'a=([3]=V # it\'s\n); printf %s "${a[3]}"',
    "printf %s ${unset_name:-V}",
    'printf %s "${unset_name:-V}"',
    'x=V.; printf %s "${x%.}"',
    'x=V; y=V""V; printf %s "${y#V}"',
    'x=$(cat <<END\nV.\nEND\n); printf %s "${x%.}"',
    'x=$(cat <<-END\n\t\'"V.\n\tEND\n); x=${x#??}; printf %s "${x%.}"',
    'x=$(cat <<< V.); printf %s "${x%.}"',
    'IFS= read -r -d "" x <<< V || true; printf %s "${x%?}"',
    "cat <(printf %s 'V')",
    "case V in V) printf %s V;; esac",
    "[[ V == V && V =~ ^(#|V)$ ]] && printf %s V",
    'for x in V; do printf %s "$x"; done',
    "bash -c 'printf %s \"$1\"' _ V",
    "printf %s \\\n  V",
    'printf %s $"V"',
]
# Each prints nothing, and could make a scanner lose its place.
NOISE = [
    ": # it's a \"comment V",
    ": a#b \\' \\\" '\\' \"'\" '\"' $'\\'' $# $$",
    ': ${#a[@]} ${x:-\'}\'} "${x:-"}"}" ${x#*/}',
    ": $((1 << 2)) $[1 << 2]\n((1 << 2))",
    ": <<'END'\nit's $( ` \\\nEND",
    ': <<A <<"B"\n\'\nA\n"\nB',
    ": <<END\na\\\nEND\n' \\$(\nEND",
    ': "$(case a in a) : \'"\';; (b) ;; esac)"',
    ": \"$(: case; : ')' # )\n)\"",
    ": `: \"'\"` $(:)#'\n'",
    "[[ a < b ]]\n[[ '#' =~ (#|a) ]]",
    "function g { case a in esac; }\ng 2>&1 >/dev/null",
    "for ((i = 0; i < 1; i++)); do :; done",
]
WRAPPERS = [
    "%s",
    "(\n%s\n)",
    "{\n%s\n} | cat",
    "if true; then %s\nfi",
    "case a in a) %s\n;; esac",
    'out="$( %s\nprintf .)"; printf %%s "${out%%.}"',
    "cat <( %s\n)",
]


@pytest.mark.parametrize("script", PRINTERS)
def test_a_value_arrives_unchanged(bash, script):
    assert bash(script, NASTY) == NASTY
    assert bash(script, "") == ""


@seeded
@given(
    st.lists(st.sampled_from(NOISE), max_size=3),
    st.sampled_from(PRINTERS),
    st.lists(st.sampled_from(WRAPPERS), max_size=2),
    texts,
)
def test_any_value_arrives_unchanged_among_any_constructs(bash, noise, printer, wrappers, value):
    script = "\n".join([*noise, "x=", printer])
    for wrapper in wrappers:
        script = wrapper % script
    assert bash(script, value) == value


@pytest.mark.parametrize(
    "script",
    [
        *("echo $((V + 1))", 'echo "$(( $(echo V) ))"', "((V))", "echo $[V]", "for ((i=V;;)); do :; done"),
        *(
            "let x=V",
            "declare -i a=0 n; n+=V",
            "RANDOM=V",
            "let 'x=V'",
            "declare -i x=V",
            "f() { local -a x=V; }",
            "function f { let V; }",
        ),
        *(
            "[[ V -eq 1 ]]",
            '[[ a && ( 1 -lt "V" ) ]]',
            "if [[ -v V ]]; then :; fi",
            "test -v V",
            "printf -v V x",
        ),
        *("a[V]=1", "a[1 + V]=1", "a=([V]=1)", "echo ${a[V]}", "echo ${x:V}", "echo ${x:0:V}", "echo ${V}"),
        *("unset V", "read V", "export V=1", "declare V", "x=1 command let V", "case a in a) let V;; esac"),
        *("eval echo V", "trap 'rm V' EXIT", "echo >&V", "echo {1..V}", "echo $V", 'echo "\\V"'),
        *("cat <<'END'\nV\nEND", "cat <<\\END\nV\nEND", "cat <<V\n", "cat <<END\n$((V))\nEND"),
        *("echo $'V'", "echo `echo V`", "echo \"${x:-'V'}\"", "echo ${x/a/V}"),
    ],
)
def test_a_position_where_bash_would_evaluate_or_change_the_value_is_refused(script):
    [placement] = shell_placements(written(script))
    assert placement.problem
    with pytest.raises(TemplateError):
        render_shell(written(script), {"vars": {"v": "1"}})


def test_an_integer_may_stand_in_arithmetic(bash):
    script = (
        "x=abcdef; echo $((1 - {{ vars.v | int }})) ${x:{{ vars.v | int }}}; [[ {{ vars.v | int }} -lt 0 ]]"
    )
    assert bash(script, "-2") == "3 ef\n"
    with pytest.raises(TemplateError, match="must be an integer"):
        bash("echo $(({{ vars.v | int('a[$(touch made)]') }}))", "x")


def test_a_bare_list_gives_one_word_for_each_element_and_a_quoted_one_gives_json(bash):
    assert bash("printf '<%s>' V \"V\"", ["a b", "", 1]) == '<a b><><1><["a b", "", 1]>'
    assert bash("set -- V; echo $#", []) == "0\n"


def test_a_template_in_a_comment_is_not_evaluated(bash):
    assert bash("# {{ vars.unset }}\necho ok # V", "\ntouch made") == "ok\n"


def test_literal_braces_may_stand_anywhere(bash):
    assert bash("cat <<'END'\n{{ '{{' }}.Id}}\nEND", "") == "{{.Id}}\n"


def test_line_numbers_hold(bash):
    assert bash(": V\necho $LINENO", "a\nb\n") == bash(":\necho $LINENO", "")


def test_a_nul_is_refused_rather_than_dropped(bash):
    with pytest.raises(TemplateError, match="NUL"):
        bash("echo V", "a\0b")


@settings(seeded, max_examples=500)
@given(
    st.lists(
        st.sampled_from([*"V'\"\\$`\n (){}[]<>#;=a", "<<", "case ", "[[ ", "$(", "${", "a=("]), max_size=14
    )
)
def test_the_scanner_finds_every_template_of_any_script(parts):
    script = (
        "".join(parts).replace("{{", "{ {").replace("{{", "{ {").replace("{V", "{ V").replace("V", "{{ 1 }}")
    )
    try:
        assert render_shell(script, {}).count("${_1_") == parts.count("V")
    except TemplateError:
        assert any(placement.problem for placement in shell_placements(script))
