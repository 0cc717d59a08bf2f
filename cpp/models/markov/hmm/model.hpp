// A chain whose terms are formulas, with what a search for its best optimum needs to know.
#pragma once

#include "models/markov/chain/chain.hpp"
#include "models/markov/chain/formula_term.hpp"

namespace rootn::hmm {

/// The change of parameters that exchanges two states and leaves the distribution of the data as it
/// is.
struct Swap {
  struct Cell {
    int row, column;  // column -1 is a constant
    double factor;
  };
  int first, second;
  std::vector<Cell> cells;  // of an affine map; parameters with no row stay

  Vector operator()(const Vector& theta) const;
};

/// One component of a mixture emission.
struct MixtureComponent {
  int state;
  int family;                   // components of one family have corresponding parameters
  std::vector<int> parameters;  // its own, as indices in theta
  std::vector<int> weights;     // those of the whole mixture
};

struct SearchHints {
  int observed;             // how many of the emission's first columns are the observations
  Vector guess;             // (p) a value, or NaN
  std::vector<Swap> swaps;  // between neighbours among states that are exchangeable
  std::vector<int> angles;  // parameters with period 2 pi
  bool keys_are_weighted;   // whether the order of the states needs their visits
  std::vector<MixtureComponent> components = {};
};

struct Model {
  /// Every term of the chain must be a FormulaTerm.
  std::shared_ptr<const Chain> chain;
  std::shared_ptr<const SearchHints> hints;

  const FormulaTerm& emission() const { return as_formulas(*chain->emission); }
  const FormulaTerm& transition() const { return as_formulas(*chain->transition); }
  const FormulaTerm& start() const { return as_formulas(*chain->start); }

  /// The model on blocks of rows from all over long data, in order; else the model itself.
  Model select_subsample() const;

  /// Angles in (-pi, pi], and exchangeable states in the order of their keys.
  Vector ordered(Vector theta, const Matrix& visits) const;

 private:
  static const FormulaTerm& as_formulas(const Term& term) {
    return static_cast<const FormulaTerm&>(term);
  }
};

}  // namespace rootn::hmm
