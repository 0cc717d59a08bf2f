// The SIMD steps of the grid filter: the forward recursion of an HMM whose matrix is banded.
#pragma once

#include <vector>

#include "formula/evaluator.hpp"

namespace rootn::filtering {

/// Vectors over the nodes are padded to a multiple of this many.
inline constexpr Index kTileWidth = 8;

/// The nodes [begin, end).
struct Window {
  Index begin = std::numeric_limits<Index>::max(), end = 0;

  Window intersect(Window other) const {
    return {std::max(begin, other.begin), std::min(end, other.end)};
  }
  void include(Window other) {
    begin = std::min(begin, other.begin), end = std::max(end, other.end);
  }
};

/// A transition matrix. Tile k has the columns from k * kTileWidth, for the rows that reach them.
struct TiledMatrix {
  struct Tile {
    Window sources;
    Index offset = 0;

    /// The index in `values` of the first entry of a row.
    Index locate(Index source) const { return offset + source * kTileWidth; }
  };

  std::vector<Tile> tiles;
  Vector values;
  Matrix columns;  // (entries, any): the inputs of the increment's density
  std::vector<const double*> column_starts;
};

/// Adds `weight` times the product of `source`, which is 0 outside `active`, and the matrix to
/// `target`, and extends `reached` over the result. If `density` is given, its output multiplies
/// each entry, and its maximum is returned. Otherwise the result is 1.
double propagate(const TiledMatrix& matrix, Evaluator* density, double weight, const double* source,
                 Window active, double* target, Window& reached);

/// Multiplies `values` by exp(`log_density` - its maximum), and returns that maximum. NaN counts as
/// a density of 0. `window` consists of whole tiles.
double apply_log_density(Evaluator& log_density, const double* const* columns, Window window,
                         double* workspace, double* values);

struct Normalization {
  double sum;
  double alternating_sum;  // of the probabilities: their Fourier coefficient at the Nyquist rate
  Window active;
};

/// Moves `values` to `probabilities`, with a sum of 1 and with 0 for those under `min_probability`.
/// `envelope` becomes its maximum with them.
Normalization normalize(double* values, Window window, double min_probability,
                        double* probabilities, double* envelope);

/// Adds log(exp(-z) I(order, z)) to `values`, for z = exp(`log_arguments`). `size` is whole tiles.
void add_log_bessel(const double* orders, const double* log_arguments, Index size, double* values);

}  // namespace rootn::filtering
