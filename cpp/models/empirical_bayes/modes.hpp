// Where each row's likelihood lies, and how wide it is.
#pragma once

#include "formula/table.hpp"

namespace rootn::eb {

/// For a log-likelihood with one mode, `centre` is the mode and `width` the distance over which it
/// falls by 1/2: for a normal one, the sd. If it does not fall that far on one `side` (-1 or 1),
/// `centre` is where it has on the other. A flat likelihood has an infinite width.
struct RowModes {
  const double *centre, *width, *side;
};

/// The tapes take the columns and then theta, and give the log-likelihood and its derivative.
/// Writes (5, rows): centre, width, side, the maximum, and the mode.
void find_modes(const Tape& value, const Tape& derivative, const Table& table, double lower,
                double upper, double* out);

}  // namespace rootn::eb
