// Lets the general recursions read a term whose values are already computed.
#pragma once

#include "models/markov/chain/term.hpp"

namespace rootn::hmm::large {

/// A term whose outputs are the columns of a table. It has no reader of derivatives.
class TabulatedTerm : public Term {
 public:
  std::unique_ptr<Reader> reader(const Vector& theta, Quantity quantity) const final;

 private:
  /// (rows, outputs).
  virtual std::shared_ptr<const Matrix> get_table(const Vector& theta) const = 0;
};

}  // namespace rootn::hmm::large
