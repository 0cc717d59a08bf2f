"""Parses a design formula. formulaic expands its operators; nothing is executed.

Names and quoted text are first replaced by placeholders, so no parser sees the user's text.
"""

import ast
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple, NoReturn

from rootn.data.design.factors import Arithmetic, Call, Column, Factor, LevelTest
from rootn.errors import ModelError, format_list, suggest_name
from rootn.formula import parse
from rootn.formula.functions import USER_FUNCTIONS
from rootn.formula.parser import MAX_LENGTH, MAX_NESTING
from rootn.validation import normalize_name

MAX_EXPANSION = 20_000  # products that the operators may form; formulaic takes about 1 s for them
MAX_DEGREE = 6  # of an interaction, whose coding takes time in proportion to 2**degree

SCALAR_TRANSFORMS = "center", "scale", "standardize"  # one column each, so they can be nested
TRANSFORMS = "C", "offset", "bs", "cr", "cs", "cc", "poly", "fourier", *SCALAR_TRANSFORMS
CODINGS = (
    *("Treatment", "Sum", "Helmert", "Diff", "Poly"),
    *(f"contr.{name}" for name in ("treatment", "sum", "helmert", "diff", "poly", "SAS")),
)

_TOKEN = re.compile(
    r"""(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)
      | (?P<name>[^\W\d][\w.]*) | `(?P<quoted_name>[^`]+)`
      | "(?P<string>[^"]*)" | '(?P<single_quoted_string>[^']*)'
      | (?P<operator>%in%|[-+*/^:()\[\]{},<>=!])
      | (?P<invalid>\S)""",
    re.VERBOSE,
)
_PLACEHOLDER = re.compile(r"_([ns])(\d+)")
_CONSTANTS = {"True": True, "False": False, "None": None}

type Term = tuple[str, ...]  # the texts of the factors that it multiplies; () is the intercept


class DesignFormula(NamedTuple):
    terms: tuple[Term, ...]  # in order of degree
    factors: Mapping[str, Factor]  # by their text


def is_design_formula(value: object) -> bool:
    """Test whether an argument is meant as a design formula."""
    return isinstance(value, str) and "~" in value.partition("`")[0]


@lru_cache(maxsize=256)
def parse_design(text: str) -> DesignFormula:
    """Parse "~ a + b". Raise ModelError if it has anything but columns and the listed functions."""
    return _DesignParser(text).parse()


class _DesignParser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.words: list[str] = []  # the names and strings, by the number of their placeholder
        self.index_by_word: dict[str, int] = {}

    def parse(self) -> DesignFormula:
        response, _, body = self.text.partition("~")
        if response.strip():
            self._raise_error("it must begin with ~, since the data are given to fit")
        if len(body) > MAX_LENGTH:
            self._raise_error(f"it has more than {MAX_LENGTH:,} characters")
        if not body.strip():
            self._raise_error('it is empty. Write "~ 1" for an intercept alone')
        factors: dict[str, Factor] = {}
        terms = []
        for sources in self._expand_operators(_TOKEN.sub(self._replace_token, body)):
            if len(sources) > MAX_DEGREE:
                self._raise_error(f"a term has more than {MAX_DEGREE} factors")
            term = [self._read_source(source) for source in sources]
            for factor in term:
                if factors.setdefault(factor.text, factor) != factor:
                    self._raise_error(f"{factor.text} is both a column and an expression")
            terms.append(tuple(dict.fromkeys(factor.text for factor in term)))
        return DesignFormula(tuple(sorted(dict.fromkeys(terms), key=len)), factors)

    def _replace_token(self, token: re.Match[str]) -> str:
        kind = token.lastgroup or ""
        word = token[kind]
        if kind == "invalid":
            advice = ". Declare a random effect with random=" * (word == "|")
            self._raise_error(f"{word!r} has no meaning here{advice}")
        if kind in ("number", "operator"):
            return "**" if word == "^" else word
        if word not in self.index_by_word:
            self.index_by_word[word] = len(self.words)
            self.words.append(word)
        return f" _{'n' if kind.endswith('name') else 's'}{self.index_by_word[word]}"

    def _expand_operators(self, masked_text: str) -> list[list[str]]:
        """Return the source of each factor of each term."""
        from formulaic.parser import DefaultFormulaParser

        parser = DefaultFormulaParser(feature_flags=DefaultFormulaParser.FeatureFlags.NONE)
        try:
            is_small = _count_products(parser.get_ast(masked_text)) <= MAX_EXPANSION
            terms: Any = parser.get_terms(masked_text) if is_small else ()
        except Exception as error:  # formulaic raises many types for malformed text
            reason = str(error).partition("\n")[0].rstrip(".") or "an operand is missing"
            self._raise_error(self._restore_text(reason))
        if not is_small:
            self._raise_error(f"it expands to more than {MAX_EXPANSION:,} products")
        return [[factor.expr for factor in term.factors if factor.expr != "1"] for term in terms]

    def _read_source(self, source: str) -> Factor:
        try:
            node = ast.parse(source, mode="eval").body
        except SyntaxError, RecursionError, MemoryError:
            self._raise_error(f"{self._restore_text(source)} is not a valid term")
        if _measure_depth(node) > MAX_NESTING:
            self._raise_error(f"it is nested more than {MAX_NESTING} deep")
        return self._read_factor(node, TRANSFORMS)

    def _read_factor(self, node: ast.expr, transforms: tuple[str, ...]) -> Factor:
        """Read a factor whose outermost function can be one of `transforms`."""
        if (leaf := self._read_leaf(node, transforms)) is not None:
            return leaf
        text = self._format_node(node)
        operands: dict[str, Factor] = {}
        arithmetic = ast.unparse(self._replace_leaves(node, operands))
        if not operands:
            self._raise_error(f"{text} uses no column")
        try:
            return Arithmetic(text, parse(arithmetic).expr, operands)
        except ModelError as error:
            reason = str(error).partition(": ")[2].partition("\n")[0]
            self._raise_error(f"in {text}, {reason.rstrip('.')}")

    def _read_leaf(self, node: ast.expr, transforms: tuple[str, ...]) -> Factor | None:
        """Read a column, a level test or a transform. Return None for anything else."""
        match node:
            case ast.Name() if name := self._get_word(node, "n"):
                return Column(normalize_name(name))
            case ast.Compare(left, [ast.Eq()], [right]):
                if (level := self._get_word(right, "s")) is not None:
                    if not isinstance(column := self._read_leaf(left, ()), Column):
                        self._raise_error("only a column can be compared with text")
                    return LevelTest(self._format_node(node), column, level)
            case ast.Call(function, [first, *others], keywords):
                name = self._get_word(function, "n")
                if name == "Q" and (word := self._get_word(first, "s")) and not others + keywords:
                    return Column(normalize_name(word))
                if name in transforms:
                    return self._read_call(node, self._read_factor(first, SCALAR_TRANSFORMS))
                if name in TRANSFORMS:
                    self._raise_error(f"{name}() cannot be an argument of another function")
        return None

    def _replace_leaves(self, node: ast.expr, operands: dict[str, Factor]) -> ast.expr:
        """Return `node` as an ordinary formula, and add the factors of its names to `operands`."""
        if self._get_word(node, "n") in ("pi", "np.pi"):
            return ast.Name("pi")
        if (leaf := self._read_leaf(node, SCALAR_TRANSFORMS)) is not None:
            operands[name := f"operand{len(operands)}"] = leaf
            return ast.Name(name)

        def replace(*nodes: ast.expr) -> list[ast.expr]:
            return [self._replace_leaves(operand, operands) for operand in nodes]

        match node:
            case ast.Constant(int() | float()):
                return node
            case ast.BinOp(left, op, right):
                return ast.BinOp(*replace(left), op, *replace(right))  # type: ignore[call-arg, arg-type]
            case ast.UnaryOp(op, operand):
                return ast.UnaryOp(op, replace(operand)[0])
            case ast.Compare(left, [ast.NotEq()], [right]):
                (is_equal,) = replace(ast.Compare(left, [ast.Eq()], [right]))
                return ast.BinOp(ast.Constant(1), ast.Sub(), is_equal)
            case ast.Compare(left, ops, others):
                return ast.Compare(replace(left)[0], ops, replace(*others))
            case ast.Call(function, arguments, []) if word := self._get_word(function, "n"):
                if word == "I" and len(arguments) == 1:
                    return replace(*arguments)[0]
                if (name := word.removeprefix("np.")) not in USER_FUNCTIONS:
                    self._raise_error(
                        f"{word} is not a function of design formulas."
                        f"{suggest_name(name, [*TRANSFORMS, *USER_FUNCTIONS])} They can use the "
                        f"functions of ordinary formulas, I, {format_list(TRANSFORMS)}"
                    )
                return ast.Call(ast.Name(name), replace(*arguments), [])
        self._raise_error(f"{self._format_node(node)} is not a column, a number or a function")

    def _read_call(self, node: ast.Call, operand: Factor | None) -> Call:
        keywords = {
            self._get_word(ast.Name(keyword.arg or ""), "n") or "_": keyword.value
            for keyword in node.keywords
        }
        if any(name.startswith("_") for name in keywords):
            self._raise_error(f"{self._format_node(node)} has an unknown option")
        return Call(
            self._format_node(node),
            self._get_word(node.func, "n") or "",
            operand,
            tuple(map(self._read_literal, node.args[operand is not None :])),
            {name: self._read_literal(value) for name, value in keywords.items()},
        )

    def _read_literal(self, node: ast.expr) -> Any:
        match node:
            case ast.List(items) | ast.Tuple(items):
                return [self._read_literal(item) for item in items]
            case ast.Constant(int() | float() as number):
                return number
            case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
                return -number
            case ast.Call(function) if self._get_word(function, "n") in CODINGS:
                return self._read_call(node, None)
        if (string := self._get_word(node, "s")) is not None:
            return string
        if (name := self._get_word(node, "n")) in _CONSTANTS:
            return _CONSTANTS[name]
        if name in CODINGS:
            return Call(name, name, None)
        self._raise_error(
            f"the option {self._format_node(node)} is not a number, quoted text, a list or a "
            "coding such as Treatment('a')"
        )

    def _get_word(self, node: ast.expr, kind: str) -> str | None:
        """Return the name ("n") or the string ("s") that `node` is a placeholder of, or None."""
        match = _PLACEHOLDER.fullmatch(node.id) if isinstance(node, ast.Name) else None
        return self.words[int(match[2])] if match and match[1] == kind else None

    def _format_node(self, node: ast.expr) -> str:
        return self._restore_text(ast.unparse(node))

    def _restore_text(self, masked_text: str) -> str:
        def restore_word(match: re.Match[str]) -> str:
            word = self.words[int(match[2])]
            if match[1] == "s":
                return repr(word)
            return word if word.replace(".", "_").isidentifier() else f"`{word}`"

        return _PLACEHOLDER.sub(restore_word, masked_text)

    def _raise_error(self, reason: str) -> NoReturn:
        raise ModelError(f"Cannot read the design formula {self.text!r:.200}: {reason}.") from None


def _measure_depth(root: ast.AST) -> int:
    depth, nodes = 0, [root]
    while nodes := [child for node in nodes for child in ast.iter_child_nodes(node)]:
        depth += 1
    return depth


def _count_products(root: Any) -> float:
    """Return an upper bound on the number of terms that formulaic's syntax tree expands to."""
    nodes = [root]
    for node in nodes:
        nodes += getattr(node, "args", ())
    count_by_id: dict[int, float] = {}
    for node in reversed(nodes):
        counts = [count_by_id[id(operand)] for operand in getattr(node, "args", ())]
        count = sum(counts) or 1
        if counts and node.operator.symbol in ("*", ":"):
            count = counts[0] * counts[1] + count * (node.operator.symbol == "*")
        elif counts and node.operator.symbol == "**":
            exponent = float(node.args[1].token)
            count = counts[0] ** exponent if exponent <= MAX_DEGREE else MAX_EXPANSION + 1
        if count > MAX_EXPANSION:
            return count
        count_by_id[id(node)] = count
    return count_by_id[id(root)]
