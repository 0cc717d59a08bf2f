"""Design formulas: "~ sex + bs(age, df=4)" -> terms -> levels and knots -> numeric columns."""

from rootn.data.design.design import NO_DESIGN, Design
from rootn.data.design.grammar import is_design_formula, parse_design

__all__ = ["NO_DESIGN", "Design", "is_design_formula", "parse_design"]
