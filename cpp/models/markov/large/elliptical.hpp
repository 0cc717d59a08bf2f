// Normal and Student t emissions, and mixtures of them, as matrix operations.
#pragma once

#include "models/markov/chain/parameter_index_matrix.hpp"
#include "models/markov/large/probabilities.hpp"

namespace rootn::hmm::large {

/// Each matrix has a column for each component, with those of one state adjacent.
struct EllipticalParameters {
  ParameterIndexMatrix locations;
  /// D standard deviations, or the upper triangle of a matrix in row-major order.
  ParameterIndexMatrix scales;
  ParameterIndexMatrix df;   // one row for Student's t, and none for a normal distribution
  ProbabilityTable weights;  // a row for each state
};

/// Entries of `data` that are NaN are integrated out.
std::shared_ptr<EmTerm> create_elliptical_term(EllipticalParameters parameters,
                                               std::shared_ptr<const RowTable> data);

}  // namespace rootn::hmm::large
