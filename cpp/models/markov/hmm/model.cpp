#include "models/markov/hmm/model.hpp"

#include <numbers>

namespace rootn::hmm {
namespace {

constexpr Index kBlockRows = 128, kMinBlocks = 48, kRowsPerParameter = 150;

/// Evenly spaced blocks, and those where a column is lowest, highest and most spread: a rare state
/// would otherwise be missed.
std::vector<bool> choose_blocks(const Model& model, Index blocks, Index target_count) {
  std::vector<bool> chosen(blocks);
  for (Index k = 0; k < target_count; ++k) chosen[k * (blocks - 1) / (target_count - 1)] = true;
  for (int c = 0; c < std::min(model.hints->observed, 3); ++c) {
    Vector means(blocks), spreads(blocks), y(kBlockRows);
    for (Index k = 0; k < blocks; ++k) {
      for (Index t = 0; t < kBlockRows; ++t) y[t] = model.emission().datum(c, k * kBlockRows + t);
      const auto is_observed = y.array() == y.array();
      const double count = is_observed.count();
      means[k] = is_observed.select(y, 0).sum() / count;
      spreads[k] = is_observed.select((y.array() - means[k]).square(), 0).sum() / count;
    }
    for (const Vector& x : {means, Vector(-means), spreads}) {
      Index best = 0;
      for (Index k = 1; k < blocks; ++k)
        if (x[k] > x[best] || std::isnan(x[best])) best = k;
      chosen[best] = true;
    }
  }
  return chosen;
}

}  // namespace

Vector Swap::operator()(const Vector& theta) const {
  Vector result = theta;
  for (const Cell& cell : cells) result[cell.row] = 0;
  for (const auto [row, column, factor] : cells)
    result[row] += factor * (column < 0 ? 1 : theta[column]);
  return result;
}

Model Model::select_subsample() const {
  const Index blocks = chain->rows() / kBlockRows;
  const Index target_count =
      std::max(kMinBlocks, kRowsPerParameter * chain->parameters / kBlockRows);
  if (blocks < 2 * target_count) return *this;
  const std::vector<bool> chosen = choose_blocks(*this, blocks, target_count);
  std::vector<Index> rows, offsets, sequences;
  for (Index k = 0; k < chain->sequences(); ++k) {
    const Index first_row = rows.size();
    for (Index t = chain->offsets[k]; t < std::min(chain->offsets[k + 1], blocks * kBlockRows); ++t)
      if (chosen[t / kBlockRows]) rows.push_back(t);
    if (std::ssize(rows) > first_row) offsets.push_back(first_row), sequences.push_back(k);
  }
  offsets.push_back(rows.size());
  return {std::make_shared<Chain>(chain->parameters, emission().subset(rows),
                                  transition().subset(rows), chain->entries,
                                  start().subset(sequences), chain->stationary, offsets),
          hints};
}

Vector Model::ordered(Vector theta, const Matrix& visits) const {
  constexpr double kTurn = 2 * std::numbers::pi;
  for (const int j : hints->angles) theta[j] -= kTurn * std::ceil(theta[j] / kTurn - 0.5);
  if (hints->swaps.empty()) return theta;
  Matrix keys = emission().by_part(&Formulas::keys, theta, visits);
  const auto is_after = [&](int i, int j) {
    for (Index k = 0; k < keys.rows(); ++k)
      if (keys(k, i) < keys(k, j) || keys(k, i) > keys(k, j)) return keys(k, i) > keys(k, j);
    return false;
  };
  for (int round = 1; round < chain->states; ++round)
    for (const Swap& swap : hints->swaps)
      if (is_after(swap.first, swap.second))
        theta = swap(theta), keys.col(swap.first).swap(keys.col(swap.second));
  return theta;
}

}  // namespace rootn::hmm
