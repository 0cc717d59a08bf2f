// Groups rows whose likelihoods are nearly alike, and replaces each group by a few of its rows.
#pragma once

#include <vector>

#include "models/empirical_bayes/modes.hpp"

namespace rootn::eb {

/// A cell spans a fifth of its rows' width in width, and half of it in position. Cells come in
/// bands of similar width, narrowest first, and by position within a band.
struct Cells {
  Cells(const RowModes& modes, Index rows);

  std::vector<Index> order;   // the rows, cell after cell
  std::vector<Index> starts;  // cell k is order[starts[k]:starts[k + 1]]
  std::vector<int> bands;
};

struct Subset {
  std::vector<Index> rows;
  std::vector<double> weights;
};

/// At most 21 rows of each cell, with positive weights that keep all the cell's moments of centre
/// and width up to degree five (Caratheodory's theorem). Sums of smooth functions barely change.
Subset compress(const RowModes& modes, const double* weights, Index rows);

}  // namespace rootn::eb
