// The rows' likelihoods as functions of theta, in blocks of rows that lie close together.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "models/empirical_bayes/modes.hpp"

namespace rootn::eb {

using Points = std::span<const double>;

struct Block {
  Index begin, count;
  double first, last;   // the minimum and maximum centre
  double width;         // the minimum width
  double lower, upper;  // outside these, every row's likelihood is negligible
  double margin[2];     // and this far inside them, still under 1e-9
  double scale = 1;     // the factor by which its values have been multiplied
};

/// Each row's likelihood is scaled to a maximum of about 1.
class Likelihood {
 public:
  virtual ~Likelihood() = default;

  /// (rows of the block, points).
  virtual Matrix values(const Block& block, Points theta) const = 0;

  /// (rows of the block, 3 points): each value, then its two derivatives. Empty if not offered.
  virtual Matrix derivatives(const Block&, Points) const { return {}; }

  std::vector<Block> blocks;
  Vector row_weights;                // the rows' weights, which add up to 1
  Vector centres;                    // of each row
  double lower, upper;               // where atoms may lie
  double offset = 0;                 // to add to the mean log-likelihood, for any further scaling
  double noise = 0;                  // the error of a value
  std::vector<Index> source_rows;    // each row's index in the caller's data
  std::optional<double> null_theta;  // where `values` has an isolated discontinuity
};

/// The tapes take theta as a scalar.
class FormulaLikelihood final : public Likelihood {
 public:
  FormulaLikelihood(Tape value, Tape derivatives, const Table& table, const double* weights,
                    const RowModes& modes, double lower, double upper, double noise);

  Matrix values(const Block& block, Points theta) const override;
  Matrix derivatives(const Block& block, Points theta) const override;

 private:
  Matrix run(const Tape& tape, const Block& block, Points theta) const;
  void find_window(Block& block, int direction) const;

  Tape value_, derivatives_;
  Matrix columns_;
};

/// The likelihood of mu, where theta is normal around mu with sd tau.
class GaussianConvolvedLikelihood final : public Likelihood {
 public:
  GaussianConvolvedLikelihood(const Likelihood& base, double tau);

  Matrix values(const Block& block, Points mu) const override;

 private:
  const Likelihood& base_;
  double tau_;
};

/// Adds one component to a family of smooth ones: a point mass, which takes the position
/// `null_theta`. `null_values` are its likelihoods, in the caller's order of rows.
class PointMassLikelihood final : public Likelihood {
 public:
  PointMassLikelihood(const Likelihood& base, double null_theta, const Vector& null_values);

  Matrix values(const Block& block, Points theta) const override;

 private:
  const Likelihood& base_;
  Vector null_values_;
};

}  // namespace rootn::eb
