// The coefficients of a diffusion, compiled for values and for jets.
#pragma once

#include "base/types.hpp"
#include "formula/tape.hpp"

namespace rootn::sde {

/// Formulas of the parameters and of the columns, if there are any.
struct Formulas {
  Tape values;  // takes the parameters
  Tape jets;    // takes them and the directions u and v; gives the six parts of each jet
  Matrix columns;

  bool constant() const { return !columns.cols(); }
};

}  // namespace rootn::sde
