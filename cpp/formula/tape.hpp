// A compiled formula: straight-line code on scalars and on columns of rows.
#pragma once

#include <string>
#include <tuple>
#include <vector>

#include "base/special_functions.hpp"

// Each elementwise operation, once: its name, its cost in additions, and its value.
// In row code a, b and c are columns; p and q are always scalars.
#define ROOTN_OPERATIONS(X)                                                           \
  X(fill, 1, q)                                                                       \
  X(affine, 1, (p * a) + q)                                                           \
  X(axpy, 1, (p * a) + b + q)                                                         \
  X(difference, 1, a - b)                                                             \
  X(multiply, 1, (p * a * b) + q)                                                     \
  X(multiply_add, 1, (p * a * b) + c)                                                 \
  X(reciprocal, 4, 1.0 / a)                                                           \
  X(sqrt, 6, simd::sqrt(a))                                                           \
  X(exp, 6, simd::exp((p * a) + q))                                                   \
  X(log, 16, simd::log(a))                                                            \
  X(log1p, 20, simd::log1p(a))                                                        \
  X(expm1, 20, simd::expm1(a))                                                        \
  X(abs, 1, simd::abs(a))                                                             \
  X(sin, 20, simd::sin(a))                                                            \
  X(cos, 20, simd::cos(a))                                                            \
  X(tanh, 20, simd::tanh(a))                                                          \
  X(atan, 20, simd::atan(a))                                                          \
  X(floor, 1, simd::floor(a))                                                         \
  X(hold, 1, a)                                                                       \
  X(lgamma, 40, simd::evaluate_derivative<simd::log_gamma>(simd::broadcast<T>(0), a)) \
  X(polygamma, 40, simd::evaluate_derivative<simd::log_gamma>(T(a + 1.0), b))         \
  X(stirling, 40, simd::evaluate_derivative<simd::stirling>(a, b))                    \
  X(log1p_ratio, 40, simd::evaluate_derivative<simd::log1p_ratio>(a, b))              \
  X(expm1_ratio, 20, simd::evaluate_derivative<simd::expm1_ratio>(a, b))              \
  X(min, 1, simd::minimum(a, b))                                                      \
  X(max, 1, simd::maximum(a, b))                                                      \
  X(less, 1, simd::to_indicator(simd::is_less(a, b)))                                 \
  X(less_equal, 1, simd::to_indicator(simd::is_less_equal(a, b)))                     \
  X(equal, 1, simd::to_indicator(simd::is_equal(a, b)))                               \
  X(where, 1, simd::select(simd::is_equal(a, simd::broadcast<T>(0)), c, b))

namespace rootn {

enum class Opcode {
#define X(name, cost, value) name,
  ROOTN_OPERATIONS(X)
#undef X
      special,
  // Sums over rows of a, a b, a b c and log a.
  sum,
  dot,
  dot3,
  sum_log,
};

struct Instruction {
  Opcode op;
  int target;   // a scalar slot, a column slot, or the index of a sum
  int a, b, c;  // column slots in row code, else scalar slots
  int p, q;     // scalar slots
  SpecialFunction function;
};

/// The first scalar slots and the first column slots hold the inputs. `prologue` runs once,
/// `row_code` on each block of rows, and `epilogue` on the completed sums.
struct Tape {
  using Line = std::tuple<std::string, int, int, int, int, int, int>;  // name, target, a b c p q
  static std::vector<Instruction> assemble_code(const std::vector<Line>& lines);

  int scalar_input_count, column_input_count, column_slot_count;
  std::vector<double> scalars;  // every scalar slot, with the constants filled in
  std::vector<Instruction> prologue, row_code, epilogue;
  std::vector<int> sums;  // the scalar slot of each sum
  std::vector<int> scalar_outputs, row_outputs;

  /// The operation count for one row.
  double estimate_row_cost() const;
};

}  // namespace rootn
