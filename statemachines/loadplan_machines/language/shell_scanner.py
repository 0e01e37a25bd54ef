"""Finding how bash will read each place in a script where a value is to go.

Values only ever reach a script as references to shell variables. So this scanner chooses the quotes around
a reference, and finds the places where bash would evaluate a variable's text.
"""

import re
from dataclasses import dataclass, field
from enum import Enum, auto

from loadplan_machines.language.templates import SLOT


class Quoting(Enum):
    BARE = auto()
    DOUBLE = auto()  # also an unquoted here-document
    SINGLE = auto()
    OPERAND = auto()  # as in ${NAME:-here}
    COMMENT = auto()


@dataclass
class Position:
    quoting: Quoting
    problem: str = ""
    is_arithmetic: bool = False


@dataclass
class _Word:
    text: str
    positions: list[Position]


@dataclass
class _Level:
    """The state of a list of commands: the whole script, or the inside of one $(…)."""

    words: list[_Word] = field(default_factory=list)  # of the current command, from its name on
    nesting: list[str] = field(default_factory=list)  # "(", "case" and "[["
    here_documents: list[tuple[str, bool]] = field(default_factory=list)  # delimiter as written; strips tabs

    def is_in(self, construct: str) -> bool:
        return self.nesting[-1:] == [construct]


_BY_VARIABLE = "assign it to a shell variable first"
_BLANKS = re.compile(r"(?:[ \t]|\\\n)*")
_REDIRECTION = re.compile(r"(?:[0-9]*|&)(<<<|<<-|<<|>>|[<>]&|<>|>\||[<>](?!\())")
_INTEGER_DECLARATION = re.compile(r"\b(?:declare|typeset|local) +-\w*i\w* ([^\n;&|#]*)")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(?:\[.*\])?\+?=", re.DOTALL)
_SUBSCRIPTED = re.compile(r"[A-Za-z_]\w*\[")
_PARAMETER = re.compile(r"[#!]?(?:\w+|[-@*#?$!])?")
_PLAIN_OPERATOR = re.compile(r":?[-+?]|##?|%%?")
_SEQUENCE = re.compile(rf"\{{[-\w{SLOT}]+\.\.[-.\w{SLOT}]+\}}")
_ANSI_C_STRING = re.compile(r"\$'(?:[^'\\]|\\.)*'?", re.DOTALL)
_BACKTICKS = re.compile(r"`(?:[^`\\]|\\.)*`?", re.DOTALL)
_SINGLE_QUOTES = re.compile(r"'[^']*'?")
_REST_OF_LINE = re.compile(r"[^\n]*")
_CONTINUED_LINE = re.compile(r"(?:[^\n\\]|\\.?)*", re.DOTALL)
_ORDINARY = re.compile(r"""[^ \t\n;&|()<>{'"`$\\]*""")
_WORD_ENDS = " \t\n;&|()<>"
_BEFORE_A_COMMAND = frozenset(
    {"if", "then", "elif", "else", "while", "until", "do", "{", "!", "time", "coproc", "command", "builtin"}
)
_COMPARES_NUMBERS = frozenset({"-eq", "-ne", "-lt", "-le", "-gt", "-ge"})
_DECLARES = frozenset({"declare", "typeset", "local", "readonly", "export"})
_RUNS_CODE = frozenset({"eval", "trap", "alias"})
_EVALUATING = _DECLARES | _RUNS_CODE | {"let", "unset", "read", "printf", "test", "[", "[["}
_NO_QUOTES = str.maketrans("", "", "\"'\\")


def scan(script: str) -> list[Position]:
    """The position of each SLOT in a script."""
    scanner = _Scanner(script)
    scanner.commands(closed_by_parenthesis=False)
    return scanner.positions


def _refuse(positions: list[Position], problem: str) -> None:
    for position in positions:
        position.problem = position.problem or problem


def _mark_arithmetic(positions: list[Position]) -> None:
    for position in positions:
        position.is_arithmetic = True


class _Scanner:
    def __init__(self, text: str) -> None:
        self.text = text
        self.at = 0
        self.positions: list[Position] = []
        # The variables for which bash evaluates whatever is assigned.
        self._integers = {"RANDOM", "OPTIND", "SECONDS"}
        for names in _INTEGER_DECLARATION.findall(text):
            self._integers.update(re.findall(r"(?<!\S)\w+", names))

    def _take(self, pattern: re.Pattern[str]) -> str:
        match = pattern.match(self.text, self.at)
        if match is None:
            return ""
        self.at = match.end()
        return match[0]

    def _skip(self, expected: str) -> bool:
        found = self.text.startswith(expected, self.at)
        self.at += len(expected) * found
        return found

    def _peek(self, length: int = 1) -> str:
        return self.text[self.at : self.at + length]

    def _note(self, passed: str, quoting: Quoting, problem: str = "") -> None:
        if SLOT in passed:
            self.positions += [Position(quoting, problem) for _ in range(passed.count(SLOT))]

    def commands(self, *, closed_by_parenthesis: bool) -> None:
        level = _Level()
        while self._take(_BLANKS) or self._peek():
            char, in_test = self._peek(), "[[" in level.nesting
            if char == "#" and not (in_test and self.text[self.at - 1] in "(|"):
                self._note(self._take(_REST_OF_LINE), Quoting.COMMENT)
            elif not in_test and (redirection := self._take(_REDIRECTION)):
                self._redirect(redirection, level)
            elif not in_test and self._peek(2) == "((":
                self._arithmetic("(", ")")
            elif char not in _WORD_ENDS or self._peek(2) in ("<(", ">("):
                self._command_word(level)
            elif char:
                self.at += 1
                if not in_test:
                    _check_command(level.words)
                    level.words = []
                if char == "\n":
                    self._here_documents(level)
                elif char == "(":
                    level.nesting.append("(")
                elif char == ")" and level.is_in("("):
                    level.nesting.pop()
                elif char == ")" and not level.nesting and closed_by_parenthesis:
                    return
        _check_command(level.words)

    def _command_word(self, level: _Level) -> None:
        words, start, first = level.words, self.at, len(self.positions)
        if (not words or words[0].text in _DECLARES) and self._take(_SUBSCRIPTED):
            self.at -= 1
            self._arithmetic("[", "]")
        self._word()
        word = _Word(self.text[start : self.at], self.positions[first:])
        if assignment := _ASSIGNMENT.match(word.text):
            if assignment.end() == len(word.text) and self._skip("("):
                self._array()
            if assignment[1] in self._integers and (not words or words[0].text in _DECLARES):
                _mark_arithmetic(self.positions[first:])
        if words and words[0].text == "function" and word.text == "{":
            words.clear()
        elif word.text == "esac" and level.is_in("case") and (not words or words[0].text == "case"):
            level.nesting.pop()
        elif word.text == "]]" and level.is_in("[["):
            level.nesting.pop()
            _check_command(words)
            words.clear()
        elif words:
            words.append(word)
        elif word.text not in _BEFORE_A_COMMAND and not assignment:
            words.append(word)
            if word.text in ("case", "[["):
                level.nesting.append(word.text)

    def _array(self) -> None:
        while (self._take(_BLANKS) or self._peek()) and not self._skip(")"):
            if self._peek() == "#":
                self._note(self._take(_REST_OF_LINE), Quoting.COMMENT)
                continue
            if self._peek() == "[":
                self._arithmetic("[", "]")
            if not self._word().text and self._peek() != ")":
                self.at += 1

    def _redirect(self, redirection: str, level: _Level) -> None:
        self._take(_BLANKS)
        target = self._word()
        operator = redirection.lstrip("0123456789&")
        if operator in ("<<", "<<-"):
            _refuse(target.positions, "a value cannot be the delimiter of a here-document")
            level.here_documents.append((target.text, operator == "<<-"))
        elif operator.endswith("&"):
            _refuse(target.positions, f"bash expands the word after {operator} twice; use > FILE 2>&1")

    def _here_documents(self, level: _Level) -> None:
        for written, strips_tabs in level.here_documents:
            delimiter = re.sub(r"""\\(.)|'([^']*)'|"([^"]*)\"""", r"\1\2\3", written)
            is_quoted, lines = delimiter != written, []
            while self._peek():
                line = self._take(_REST_OF_LINE if is_quoted else _CONTINUED_LINE)
                self._skip("\n")
                if (line.lstrip("\t") if strips_tabs else line).replace("\\\n", "") == delimiter:
                    self._note(line, Quoting.COMMENT)
                    break
                lines.append(line)
            body = _Scanner("\n".join(lines))
            if is_quoted:
                problem = f"a quoted here-document takes no values; write <<{delimiter}, or pass it in `env`"
                body._note(body.text, Quoting.DOUBLE, problem)
            else:
                body._expanding("", Quoting.DOUBLE)
            self.positions += body.positions
        level.here_documents.clear()

    def _word(self) -> _Word:
        start, first, pattern_depth = self.at, len(self.positions), 0
        while True:
            self._note(self._take(_ORDINARY), Quoting.BARE)
            char = self._peek()
            if char in " \t\n;" and not (char and pattern_depth):
                break
            if self._skip("<(") or self._skip(">("):
                self.commands(closed_by_parenthesis=True)
            elif char == "(" and (pattern_depth or (self.at > start and self.text[self.at - 1] in "?*+@")):
                pattern_depth += self._skip("(")
            elif char == ")" and pattern_depth:
                pattern_depth -= self._skip(")")
            elif char in _WORD_ENDS and not pattern_depth:
                break
            elif char == "{" and (sequence := self._take(_SEQUENCE)):
                self._note(
                    sequence, Quoting.BARE, "bash expands {a..b} before it has any value; use $(seq a b)"
                )
            elif not self._quotes():
                self._piece(Quoting.BARE)
        return _Word(self.text[start : self.at], self.positions[first:])

    def _quotes(self) -> bool:
        if self._skip('"'):
            self._expanding('"', Quoting.DOUBLE)
        elif quoted := self._take(_SINGLE_QUOTES):
            self._note(quoted, Quoting.SINGLE)
        elif quoted := self._take(_ANSI_C_STRING):
            self._note(quoted, Quoting.SINGLE, "a value cannot stand inside $'…'; close the quotes before it")
        else:
            return False
        return True

    def _expanding(self, closer: str, quoting: Quoting) -> None:
        while self._peek() and not (closer and self._skip(closer)):
            self._piece(quoting)

    def _piece(self, quoting: Quoting) -> None:
        """One character, escape or expansion."""
        pair = self._peek(2)
        if pair[0] == "\\" or pair in ("$" + SLOT, "$$"):
            self.at += len(pair)
            self._note(
                pair, quoting, f"'{pair[0]}' would change the value after it; remove it, or write \\{pair[0]}"
            )
        elif pair[0] == "`":
            self._note(self._take(_BACKTICKS), quoting, "a value cannot stand inside `…`; use $(…)")
        elif self._peek(3) == "$((" or pair == "$[":
            self.at += 1
            self._arithmetic(*("[]" if pair == "$[" else "()"))
        elif self._skip("$("):
            self.commands(closed_by_parenthesis=True)
        elif self._skip("${"):
            self._parameter(is_quoted=quoting is not Quoting.BARE)
        else:
            self.at += 1
            self._note(pair[0], quoting)

    def _arithmetic(self, opener: str, closer: str) -> None:
        first, depth = len(self.positions), 0
        while char := self._peek():
            depth += (char == opener) - (char == closer)
            if not self._quotes():
                self._piece(Quoting.DOUBLE)
            if depth == 0:
                break
        _mark_arithmetic(self.positions[first:])

    def _parameter(self, *, is_quoted: bool) -> None:
        self._take(_PARAMETER)
        if self._peek() == "[":
            self._arithmetic("[", "]")
        is_plain = bool(self._take(_PLAIN_OPERATOR))
        is_substring = not is_plain and self._peek() == ":" and self._peek(2) != ":="
        first = len(self.positions)
        while self._peek() and not self._skip("}"):
            before = len(self.positions)
            if not self._quotes():
                self._piece(Quoting.DOUBLE if is_substring else Quoting.OPERAND)
            elif is_quoted:  # where what quotes mean depends on the operator, and on bash's version
                _refuse(
                    self.positions[before:], f"inside ${{…}}, drop the quotes around it, or {_BY_VARIABLE}"
                )
        if is_substring:
            _mark_arithmetic(self.positions[first:])
        elif not is_plain:
            _refuse(self.positions[first:], f"a value cannot stand in this part of ${{…}}; {_BY_VARIABLE}")


def _check_command(words: list[_Word]) -> None:
    """Find the arguments that one of bash's own commands would evaluate."""
    if not words or words[0].text.translate(_NO_QUOTES) not in _EVALUATING:
        return
    texts = [word.text.translate(_NO_QUOTES) for word in words]
    name = texts[0]
    evaluates = name in _DECLARES and any(re.fullmatch(r"-\w*[inaA]\w*", text) for text in texts)
    for word, text, before, after in zip(words[1:], texts[1:], texts, [*texts[2:], ""], strict=False):
        is_name = (
            name == "unset"
            or (name == "read" and not re.fullmatch(r"-\w*[dinNptu]", before))
            or (name in ("[", "[[", "test", "printf") and before == "-v")
            or (name in _DECLARES and SLOT in text.partition("=")[0])
        )
        if name == "let" or evaluates or (name == "[[" and _COMPARES_NUMBERS & {before, after}):
            _mark_arithmetic(word.positions)
        elif is_name:
            _refuse(word.positions, "a value cannot name a shell variable, as bash evaluates such names")
        elif name in _RUNS_CODE:
            _refuse(word.positions, f"{name} would run the value as code; {_BY_VARIABLE}")
