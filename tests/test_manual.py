"""The manual, the docstrings' examples and the example scripts run, and print what they show.

There are three ways to show an output:

- A `text` block directly after a `python` block is all that the code prints.
- `expression  # -> output` gives the value of a top-level expression, or what it prints. Text after
  a semicolon is a remark. No other comment may quote a decimal number.
- Docstrings use `>>>`, with `rn` and `np` imported.

In each, `...` matches any text, and whitespace, commas, quotes and brackets are ignored. A number
must be right to its last digit as written, so write only the digits that matter.
"""

import ast
import contextlib
import doctest
import io
import re
import runpy
import tokenize
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest

import rootn as rn

ROOT = Path(__file__).parent.parent
CODE_BLOCK = re.compile(
    r"^```python\n(?P<code>.*?)^```\n(?:\s*^```text\n(?P<output>.*?)^```)?",
    re.DOTALL | re.MULTILINE,
)
NUMBER = re.compile(r"-?\d+(?:\.(?!\.)\d*)?(?:e[-+]?\d+)?")
TOKEN = re.compile(rf"""\.\.\.|{NUMBER.pattern}|\w+|[^\s,'"()\[\]]""")
# Rounding differs between CPU levels, which can change the last of six or more digits by one.
RELATIVE_ROUNDING_ERROR = Decimal("1e-5")


def is_token_match(expected, actual):
    if not (NUMBER.fullmatch(expected) and NUMBER.fullmatch(actual)):
        return expected == actual
    value = Decimal(expected)
    tolerance = Decimal("0.5").scaleb(value.as_tuple().exponent)
    if "." in expected:
        tolerance += min(tolerance, RELATIVE_ROUNDING_ERROR * abs(value))
    return abs(Decimal(actual) - value) <= tolerance


def is_output_match(expected, actual):
    tokens = TOKEN.findall(actual)
    ends = {0}  # the lengths of the prefixes of `tokens` that match so far
    for token in TOKEN.findall(expected):
        if token == "..." and ends:
            ends = set(range(min(ends), len(tokens) + 1))
        else:
            ends = {i + 1 for i in ends if i < len(tokens) and is_token_match(token, tokens[i])}
    return len(tokens) in ends


def assert_output_matches(expected, actual, location):
    assert is_output_match(expected, actual), f"{location} shows\n{expected}\nbut gives\n{actual}"


def format_value(value):
    if isinstance(value, np.ndarray):
        value = value.tolist()
    return " ".join(map(format_value, value)) if isinstance(value, tuple | list) else str(value)


def find_output_comments(code, path):
    """The expected output of each `# ->` comment, by line number."""
    outputs = {}
    for token in tokenize.generate_tokens(io.StringIO(code).readline):
        if token.type == tokenize.COMMENT:
            if match := re.match(r"# -> ([^;]+)", token.string):
                outputs[token.start[0]] = match[1]
            else:
                message = f"{path}:{token.start[0]} quotes a number without '# ->'"
                assert not re.search(r"\d\.\d", token.string), message
    return outputs


def run_code_block(code, path, namespace):
    """Checks the block's output comments, and returns what it prints."""
    expected_outputs, printed = find_output_comments(code, path), ""
    for statement in ast.parse(code, path).body:
        is_expression = isinstance(statement, ast.Expr)
        if is_expression:
            compiled = compile(ast.Expression(statement.value), path, "eval")
        else:
            compiled = compile(ast.Module([statement]), path, "exec")
        with contextlib.redirect_stdout(io.StringIO()) as stdout:
            value = eval(compiled, namespace)
        printed += stdout.getvalue()
        if is_expression and (expected := expected_outputs.pop(statement.end_lineno, None)):
            actual = stdout.getvalue() if value is None else format_value(value)
            assert_output_matches(expected, actual, f"{path}:{statement.end_lineno}")
    assert not expected_outputs, f"{path}: '# ->' needs a top-level expression: {expected_outputs}"
    return printed


def run_page(path):
    text, namespace = path.read_text("utf-8"), {"__name__": "__main__"}
    for block in CODE_BLOCK.finditer(text):
        line_count = text.count("\n", 0, block.start("code"))  # so that errors give the page's line
        printed = run_code_block("\n" * line_count + block["code"], path, namespace)
        if block["output"] is not None:
            assert_output_matches(block["output"], printed, f"The block at {path}:{line_count}")


class OutputChecker(doctest.OutputChecker):
    def check_output(self, expected, actual, flags):
        return is_output_match(expected, actual)


def run_docstrings(path):
    runner, report = doctest.DocTestRunner(OutputChecker(), verbose=False), []
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        match node:
            case ast.Expr(ast.Constant(str(docstring))):
                namespace = {"__name__": "__main__", "rn": rn, "np": np}
                test = doctest.DocTestParser().get_doctest(
                    docstring, namespace, path.name, str(path), node.lineno - 1
                )
                runner.run(test, out=report.append)
    assert not report, "".join(report)


def select_files(paths, marker):
    return [
        pytest.param(path, id="/".join(path.parts[-2:]))
        for path in sorted(paths)
        if marker in path.read_text("utf-8")
    ]


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "path", select_files([ROOT / "README.md", *ROOT.glob("docs/**/*.md")], "```python")
)
def test_page_gives_its_outputs(path):
    run_page(path)


@pytest.mark.parametrize("path", select_files(Path(rn.__file__).parent.rglob("*.py"), ">>> "))
def test_docstring_examples_give_their_outputs(path):
    run_docstrings(path)


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_example_runs_and_reports(script, monkeypatch, capsys):
    arguments = ["1"] if script.stem == "regret_rates" else []  # the number of samples
    monkeypatch.setattr("sys.argv", [str(script), *arguments])
    runpy.run_path(script, run_name="__main__")
    assert capsys.readouterr().out


@pytest.mark.parametrize(
    ("expected", "actual", "is_match"),
    [
        ("0.706", "0.70649", True),
        ("0.706", "0.70651", False),
        ("0.70", "0.7", True),
        ("2.1", "2.0", False),
        ("-3.2", "3.2", False),
        ("2.07643", "2.07644", True),
        ("2.07643", "2.07645", False),
        ("100000", "100001", False),
        ("1.2e-05", "0.0000124", True),
        ("1.0", "nan", False),
        ("(1, 2)", "[1.  2.]", True),
        ("a 1", "a 1 b 2", False),
        ("a 1 ...", "a 1 b 2", True),
        ("... b 1 ...", "a 1 b 2", False),
        ("admissible", "inadmissible", False),
    ],
)
def test_outputs_are_compared_at_their_written_precision(expected, actual, is_match):
    assert is_output_match(expected, actual) == is_match


@pytest.mark.parametrize(
    ("run", "template"),
    [
        (run_page, "```python\nprint(2 / 3)\n```\n\n```text\n{}\n```\n"),
        (run_page, "```python\n1, 2 / 3  # -> 1, {}; a remark\n```\n"),
        (run_page, "```python\nprint(2 / 3)  # -> {}\n```\n"),
        (run_docstrings, 'class A:\n def f():\n  """\n  >>> 2 / 3\n  {}\n  """\n'),
    ],
)
def test_wrong_output_fails(run, template, tmp_path):
    path = tmp_path / "source"
    path.write_text(template.format("0.67"))
    run(path)
    path.write_text(template.format("0.66"))
    with pytest.raises(AssertionError, match=r"0\.66\b"):
        run(path)


@pytest.mark.parametrize("code", ["2 / 3  # about 0.67", "x = 2 / 3  # -> 0.67"])
def test_unchecked_output_comment_fails(code):
    with pytest.raises(AssertionError, match="# ->"):
        run_code_block(code, "page.md", {})
