"""The C++ sources follow the layers that docs/kernels.md describes."""

import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

CPP = Path(__file__).parent.parent / "cpp"
SOURCES = {path.relative_to(CPP): path.read_text("utf-8") for path in CPP.rglob("*.[ch]pp")}
INCLUDES = [
    (path, Path(header))
    for path, text in SOURCES.items()
    for header in re.findall(r'^#include "(.*)"', text, re.MULTILINE)
]

# A package may include only from earlier layers.
LAYERS = [
    ["base"],
    ["simd"],
    ["numerics", "formula"],
    ["contrast"],
    ["optimize", "distributions", "predictors"],
    [
        "intervals",
        "posterior",
        "models/callable",
        "models/diffusion",
        "models/markov",
        "models/iid",
        "models/mixed",
        "models/empirical_bayes",
    ],
    ["models/state_space"],
    ["bindings"],
]
DEPTHS = {package: depth for depth, layer in enumerate(LAYERS) for package in layer}


def get_package(path):
    return "/".join(path.parts[: 2 if path.parts[0] == "models" else 1])


def get_component(path):
    """A header and its sources count as one: x.hpp, x.cpp and x.simd.cpp."""
    return path.parent / path.name.split(".")[0]


def test_every_package_has_a_layer():
    assert {get_package(path) for path in SOURCES} == set(DEPTHS)


def test_includes_name_their_path_from_the_root():
    assert [header for _, header in INCLUDES if header not in SOURCES] == []


def test_packages_include_only_earlier_layers():
    violations = [
        (path, header)
        for path, header in INCLUDES
        if get_package(header) != get_package(path)
        and DEPTHS[get_package(header)] >= DEPTHS[get_package(path)]
    ]
    assert violations == []


@pytest.mark.parametrize("get_node", [get_component, lambda path: path.parent])
def test_includes_have_no_cycle(get_node):
    graph = TopologicalSorter()
    for path, header in INCLUDES:
        if get_node(path) != get_node(header):
            graph.add(get_node(path), get_node(header))
    assert list(graph.static_order())  # raises CycleError, which lists the cycle


@pytest.mark.parametrize(
    ("pattern", "package"),
    [
        (r"pybind11|Python\.h", "bindings"),
        (
            r"Eigen::internal|EIGEN_VECTORIZE|vector_size|__builtin_(convertvector|shuffle)"
            r"|\b_mm\d*_|\b__m\d+|intrin\.h|arm_neon",
            "simd",
        ),
        (r"\bchrono\b|<ctime>", "base"),  # for interrupts: a budget never reads a clock
    ],
)
def test_low_level_names_stay_in_one_package(pattern, package):
    users = {get_package(path) for path, text in SOURCES.items() if re.search(pattern, text)}
    assert users == {package}
