// Any term of formulas, as a term of a large model.
#pragma once

#include "models/markov/chain/formula_term.hpp"
#include "models/markov/large/em_term.hpp"

namespace rootn::hmm::large {

/// The formulas need no second derivatives. Their `curvature` must instead total the squared first
/// derivatives of the logarithm of each output, which estimate the information.
std::shared_ptr<EmTerm> adapt_formula_term(std::shared_ptr<const FormulaTerm> term,
                                           int observed_column_count);  // 0 unless an emission

}  // namespace rootn::hmm::large
