"""Turning a Jinja expression into a function of the context.

Jinja parses. The tree is evaluated here, because its operators know nothing of exact decimals, dates or fuel,
and because an evaluator that never asks Python for an attribute needs no sandbox.
"""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from jinja2 import TemplateRuntimeError, TemplateSyntaxError, nodes
from jinja2.parser import Parser

from loadplan_machines.errors import Invalid, suggestion
from loadplan_machines.language import filters
from loadplan_machines.language.fuel import burn, burn_for, refuel
from loadplan_machines.language.lookup import (
    ROOTS,
    SQL_FILTERS,
    Context,
    Missing,
    TemplateError,
    look_up,
    look_up_root,
)
from loadplan_machines.language.operators import COMPARISONS, calculate, is_true
from loadplan_machines.language.values import plain, to_text

type Evaluator = Callable[[Context], Any]

# What a filter raises when it is given the wrong sort of value.
_FAILURES = (
    Invalid,
    TemplateRuntimeError,
    ArithmeticError,
    AssertionError,
    AttributeError,
    LookupError,
    RecursionError,
    TypeError,
    ValueError,
)


class Compiler:
    def __init__(self, source: str) -> None:
        self.source = " ".join(source.split())
        self.reads: set[tuple[str, str | None]] = set()
        self._tree = self._parse(source)
        self.last_filter = self._tree.name if isinstance(self._tree, nodes.Filter) else ""

    def _parse(self, source: str) -> nodes.Expr:
        try:
            parser = Parser(filters.JINJA, source, state="variable")
            tree = parser.parse_expression()
            if not parser.stream.eos:
                parser.fail(f"unexpected '{parser.stream.current.value}'")
        except TemplateSyntaxError as error:
            problem = str(error.message).replace("end of template", "end")
            raise TemplateError(f"cannot read the expression '{self.source}': {problem}") from None
        except RecursionError, ValueError:
            raise self._too_large() from None
        return tree

    def _too_large(self) -> TemplateError:
        return TemplateError(
            f"the expression '{self.source[:40]}…' nests too deeply, or a number in it is too long"
        )

    def compile(self, as_condition: bool) -> Evaluator:
        """The expression's function. A last `identifier` or `literal` is left to the SQL that holds it."""
        tree, source = self._tree, self.source
        if isinstance(tree, nodes.Filter) and tree.name in SQL_FILTERS and tree.node and not tree.args:
            tree = tree.node
        try:
            inner = self._condition(tree) if as_condition else self._value(tree)
        except RecursionError:
            raise self._too_large() from None

        def evaluate(context: Context) -> Any:
            refuel()
            try:
                return plain(inner(context))
            except Missing:
                raise
            except _FAILURES as error:
                problem = "the number is out of range" if isinstance(error, ArithmeticError) else error
                raise TemplateError(f"in '{source}': {problem}") from None

        return evaluate

    def _condition(self, node: nodes.Node) -> Evaluator:
        if isinstance(node, nodes.And | nodes.Or):
            return _either(node, self._condition(node.left), self._condition(node.right))
        value = self._value(node)
        return lambda context: is_true(value(context))

    def _value(self, node: nodes.Node) -> Evaluator:
        match node:
            case nodes.Const(value=constant):
                return lambda _: constant
            case nodes.Name(name=name):
                return self._root(name, None)
            case nodes.Getitem(arg=nodes.Slice() as bounds):
                return self._slice(node.node, bounds)
            case nodes.Getitem(arg=key):
                return self._part(node.node, key)
            case nodes.Getattr(attr=name):
                return self._part(node.node, nodes.Const(name))
            case nodes.List(items=items) | nodes.Tuple(items=items):
                return self._list(items)
            case nodes.Dict(items=pairs):
                keys = self._list([pair.key for pair in pairs])
                values = self._list([pair.value for pair in pairs])
                return lambda context: dict(zip(map(to_text, keys(context)), values(context), strict=True))
            case nodes.Concat(nodes=items):
                pieces = self._list(items)
                return lambda context: filters.call_filter("join", pieces(context))
            case nodes.And() | nodes.Or():
                return _either(node, self._value(node.left), self._value(node.right))
            case nodes.Not():
                negated = self._condition(node.node)
                return lambda context: not negated(context)
            case nodes.UnaryExpr():
                operand, factor = self._value(node.node), -1 if node.operator == "-" else 1
                return lambda context: calculate("*", factor, operand(context))
            case nodes.BinExpr():
                return self._arithmetic(node)
            case nodes.Compare():
                return self._comparison(node)
            case nodes.CondExpr():
                test, then = self._condition(node.test), self._value(node.expr1)
                otherwise = self._value(node.expr2 or nodes.Const(""))
                return lambda context: then(context) if test(context) else otherwise(context)
            case nodes.Filter() | nodes.Test():
                return self._filter(node)
            case nodes.Call(node=nodes.Name(name=name)):
                self._require("function", name, filters.FUNCTIONS)
                return self._call(filters.FUNCTIONS[name], node, [])
            case nodes.Call(node=nodes.Getattr(node=holder, attr=name)):
                self._require("method", name, filters.METHOD_NAMES)
                return self._call(partial(filters.call_method, name), node, [self._value(holder)])
        raise TemplateError(f"'{self.source}' uses a part of Jinja that pipelines do not have")

    def _require(self, what: str, name: str, known: Collection[str]) -> None:
        if name not in known:
            raise TemplateError(f"in '{self.source}': there is no {what} '{name}'{suggestion(name, known)}")

    def _root(self, name: str, key: str | None) -> Evaluator:
        if name == "null":
            return lambda _: None
        if name not in ROOTS:
            hint = suggestion(name, ROOTS) or f"; write a variable as vars.{name}, and text as '{name}'"
            raise TemplateError(f"in '{self.source}': unknown name '{name}'{hint}")
        self.reads.add((name, key))
        return lambda context: look_up_root(context, name)

    def _part(self, holder_node: nodes.Node, key_node: nodes.Node) -> Evaluator:
        if isinstance(holder_node, nodes.Name):
            fixed_key = to_text(key_node.value) if isinstance(key_node, nodes.Const) else None
            holder = self._root(holder_node.name, fixed_key)
        else:
            holder = self._value(holder_node)
        key, holder_name = self._value(key_node), _name_of(holder_node)
        return lambda context: look_up(holder(context), key(context), holder_name)

    def _slice(self, holder_node: nodes.Node, bounds: nodes.Slice) -> Evaluator:
        holder = self._value(holder_node)
        limits = self._list(
            [bound or nodes.Const(None) for bound in (bounds.start, bounds.stop, bounds.step)]
        )

        def sliced(context: Context) -> Any:
            result = holder(context)[slice(*limits(context))]
            burn_for(result)
            return result

        return sliced

    def _list(self, items: list[nodes.Expr]) -> Evaluator:
        elements = [self._value(item) for item in items]
        return lambda context: [element(context) for element in elements]

    def _arithmetic(self, node: nodes.BinExpr) -> Evaluator:
        sign, left, right = node.operator, self._value(node.left), self._value(node.right)
        # Only written text repeats or formats: a command's output "5", times 2, must not be "55".
        if sign == "*" and _is_text(node.left):
            return lambda context: _repeat(left(context), right(context))
        if sign == "*" and _is_text(node.right):
            return lambda context: _repeat(right(context), left(context))
        if sign == "%" and _is_text(node.left):
            values = right if isinstance(node.right, nodes.Tuple) else lambda context: [right(context)]
            return lambda context: filters.percent_format(left(context), *values(context))
        return lambda context: calculate(sign, left(context), right(context))

    def _comparison(self, node: nodes.Compare) -> Evaluator:
        first = self._value(node.expr)
        links = [(COMPARISONS[operand.op], self._value(operand.expr)) for operand in node.ops]

        def compared(context: Context) -> bool:
            left = first(context)
            for compare, operand in links:
                right = operand(context)
                if not compare(left, right):
                    return False
                left = right
            return True

        return compared

    def _filter(self, node: nodes.Filter | nodes.Test) -> Evaluator:
        assert node.node is not None  # only a {% filter %} block has none
        name, subject = node.name, self._value(node.node)
        if name in SQL_FILTERS:
            raise TemplateError(f"in '{self.source}': '{name}' takes no arguments, and must come last")
        if name in ("default", "d", "defined", "undefined"):
            subject = _forgiving(subject)
        if isinstance(node, nodes.Test):
            self._require("test", name, filters.JINJA.tests)
            return self._call(partial(filters.call_test, name), node, [subject])
        self._require("filter", name, [*filters.JINJA.filters, *SQL_FILTERS])
        return self._call(partial(filters.call_filter, name), node, [subject])

    def _call(
        self,
        function: Callable[..., Any],
        node: nodes.Call | nodes.Filter | nodes.Test,
        first: list[Evaluator],
    ) -> Evaluator:
        if node.dyn_args or node.dyn_kwargs:
            raise TemplateError(f"in '{self.source}': arguments cannot be spread with * or **")
        args = first + [self._value(arg) for arg in node.args]
        named = {str(keyword.key): self._value(keyword.value) for keyword in node.kwargs}
        return lambda context: function(
            *[arg(context) for arg in args], **{name: arg(context) for name, arg in named.items()}
        )


def _either(node: nodes.And | nodes.Or, left: Evaluator, right: Evaluator) -> Evaluator:
    if isinstance(node, nodes.And):
        return lambda context: left(context) and right(context)
    return lambda context: left(context) or right(context)


def _forgiving(subject: Evaluator) -> Evaluator:
    def forgiven(context: Context) -> Any:
        try:
            return subject(context)
        except Missing as missing:
            return filters.JINJA.undefined(str(missing))

    return forgiven


def _repeat(text: str, times: int) -> str:
    burn(chars=len(text) * times)
    return text * times


def _is_text(node: nodes.Node) -> bool:
    return isinstance(node, nodes.Const) and isinstance(node.value, str)


def _name_of(node: nodes.Node) -> str:
    """How a message refers to the value of a node."""
    match node:
        case nodes.Name(name=name):
            return name
        case nodes.Getattr():
            return f"{_name_of(node.node)}.{node.attr}"
        case nodes.Getitem(arg=key):
            return f"{_name_of(node.node)}[{repr(key.value) if isinstance(key, nodes.Const) else '…'}]"
    return "(…)"
