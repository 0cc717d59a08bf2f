"""Assembles lowered steps into tapes for the C++ evaluator."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from rootn._native import formula as native
from rootn.arrays import Floats
from rootn.formula.graph import Expr
from rootn.formula.lowering import REDUCTIONS, Lowering

# Recomputing these for each evaluation costs less than reading their results from memory.
_CHEAP_OPERATIONS = {
    "input",
    "fill",
    "affine",
    "axpy",
    "difference",
    "multiply",
    "multiply_add",
    "abs",
}


@lru_cache(maxsize=512)
def compile_tape(
    scalars: tuple[str, ...],
    columns: tuple[str, ...] = (),
    scalar_outputs: tuple[Expr, ...] = (),
    row_outputs: tuple[Expr, ...] = (),
) -> native.Tape:
    """Compile a tape with these inputs. Scalar outputs may use columns only inside `sum_rows`."""
    lowering = Lowering(scalars, columns)
    return _assemble_tape(
        lowering,
        lowering.scalar_inputs,
        lowering.column_inputs,
        [lowering.lower(expr) for expr in scalar_outputs],
        [lowering.lower_by_row(expr) for expr in row_outputs],
    )


def evaluate(exprs: Iterable[Expr], values: Mapping[str, ArrayLike]) -> Floats:
    """Evaluate the expressions at `values`, which broadcast. They stack along a first axis."""
    arrays = {name: np.asarray(value, dtype=float) for name, value in values.items()}
    shapes = {array.shape for array in arrays.values()} - {()}
    shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    exprs = tuple(exprs)
    used_names = sorted(set().union(*(expr.names for expr in exprs)))
    scalars = tuple(name for name in used_names if not arrays[name].ndim)
    columns = tuple(name for name in used_names if arrays[name].ndim)
    _, rows = compile_tape(scalars, columns, row_outputs=exprs).evaluate(
        [float(arrays[name]) for name in scalars],
        [
            (array if array.shape == shape else np.broadcast_to(array, shape)).ravel()
            for array in map(arrays.__getitem__, columns)
        ],
        math.prod(shape),
    )
    return rows.reshape(len(exprs), *shape)


def compile_hoisted_tapes(
    lowering: Lowering, outputs: Sequence[tuple[list[int], list[int]]], parameter_count: int
) -> tuple[native.Tape, list[native.Tape]]:
    """Move the steps that depend only on the data to a preparation tape, which runs once.

    `outputs` has the scalar outputs and the row outputs of each tape. The preparation tape takes
    the scalars after the parameters, and the columns. Its outputs are appended to the inputs of
    the other tapes. It stores no column that only row outputs need.
    """
    steps, is_by_row = lowering.steps, lowering.is_by_row

    def is_storable(i: int) -> bool:
        is_costly = is_by_row[i] and steps[i].op not in _CHEAP_OPERATIONS
        return not lowering.depends_on_parameters[i] and (is_costly or steps[i].op in REDUCTIONS)

    storable = set(filter(is_storable, range(len(steps))))
    roots = [i for scalar_outputs, _ in outputs for i in scalar_outputs]
    stored = [i for i in _find_needed_steps(lowering, roots, storable) if i in storable]
    sums, columns = [i for i in stored if not is_by_row[i]], [i for i in stored if is_by_row[i]]
    scalar_inputs, column_inputs = lowering.scalar_inputs, lowering.column_inputs
    preparation_tape = _assemble_tape(
        lowering, scalar_inputs[parameter_count:], column_inputs, sums, columns
    )
    inputs = scalar_inputs + sums, column_inputs + columns
    return preparation_tape, [_assemble_tape(lowering, *inputs, *pair) for pair in outputs]


def _assemble_tape(
    lowering: Lowering,
    scalar_inputs: list[int],
    column_inputs: list[int],
    scalar_outputs: list[int],
    row_outputs: list[int],
) -> native.Tape:
    """Select the steps that the outputs need, and assign a slot to each."""
    inputs = {*scalar_inputs, *column_inputs}
    needed = [
        i
        for i in _find_needed_steps(lowering, scalar_outputs + row_outputs, inputs)
        if i not in inputs
    ]
    scalars = scalar_inputs + [i for i in needed if not lowering.is_by_row[i]]
    columns, column_slots = _allocate_columns(lowering, needed, column_inputs, row_outputs)
    slot = {step: k for k, step in enumerate(scalars)} | columns

    constants = [0.0] * max(1, len(scalars))
    before: list[native.Line] = []
    rows: list[native.Line] = []
    after: list[native.Line] = []
    sums: list[int] = []
    deferred: set[int] = set()  # the steps whose values exist only after the row loop
    for i in needed:
        op, operands, scalar_operands, value = lowering.steps[i]
        if op == "constant":
            constants[slot[i]] = float(value)
            continue
        is_deferred = not deferred.isdisjoint(operands + scalar_operands)
        is_by_row = lowering.is_by_row[i] or op in REDUCTIONS
        if is_deferred and is_by_row:
            raise NotImplementedError("A row step cannot use a sum over rows of the same tape.")
        if is_deferred or op in REDUCTIONS:
            deferred.add(i)
        a, b, c = [slot[j] for j in operands] + [0] * (3 - len(operands))
        p, q = [slot[j] for j in scalar_operands] or (0, 0)
        target = len(sums) if op in REDUCTIONS else slot[i]
        (rows if is_by_row else after if is_deferred else before).append(
            (op, target, a, b, c, p, q)
        )
        if op in REDUCTIONS:
            sums.append(slot[i])
    outputs = [slot[i] for i in scalar_outputs], [slot[i] for i in row_outputs]
    sizes = len(scalar_inputs), len(column_inputs), column_slots
    return native.Tape(*sizes, constants, before, rows, after, sums, *outputs)


def _find_needed_steps(lowering: Lowering, roots: Iterable[int], leaves: set[int]) -> list[int]:
    needed, stack = set(), list(roots)
    while stack:
        if (i := stack.pop()) not in needed:
            needed.add(i)
            if i not in leaves:
                stack += lowering.steps[i].operands + lowering.steps[i].scalars
    return sorted(needed)


def _allocate_columns(
    lowering: Lowering, needed: list[int], inputs: list[int], outputs: list[int]
) -> tuple[dict[int, int], int]:
    """Return each column's slot, and the slot count. A slot is reused after its last reader."""
    last_reader = {operand: i for i in needed for operand in lowering.steps[i].operands}
    reserved = {*inputs, *outputs}
    slot = {step: k for k, step in enumerate(inputs)}
    slot_count = len(inputs)
    free_slots: list[int] = []
    for i in needed:
        for operand in dict.fromkeys(lowering.steps[i].operands):
            if operand in slot and operand not in reserved and last_reader[operand] == i:
                free_slots.append(slot[operand])
        if lowering.is_by_row[i]:
            slot[i] = free_slots.pop() if free_slots else slot_count
            slot_count = max(slot_count, slot[i] + 1)
    return slot, max(1, slot_count)
