#include "models/markov/autoregression/state_expansion.hpp"

#include "models/markov/chain/evaluated_chain.hpp"
#include "models/markov/chain/reader.hpp"

namespace rootn::hmm {
namespace {

constexpr Index kMaxUnsplitSize = 1 << 22;  // rows times states
constexpr Index kMinUsefulSegment = 48;     // rows: twice the shortest burn-in

/// A term's outputs, so many times over.
class Repeated final : public Term {
 public:
  Repeated(std::shared_ptr<const Term> once, int times) : once_(std::move(once)), times_(times) {
    rows = once_->rows, outputs = times * once_->outputs;
    cost_per_row = once_->cost_per_row + outputs;
    for (int k = 0; k < times; ++k)
      for (const auto [output, parameter] : once_->derivatives)
        derivatives.push_back({k * once_->outputs + output, parameter});
  }

  std::unique_ptr<Reader> reader(const Vector& theta, Quantity quantity) const override {
    return std::make_unique<Copier>(once_->reader(theta, quantity), once_->width(quantity), times_);
  }

  void add_derivatives(const Vector& theta, const Matrix& weights, Vector& gradient,
                       Matrix* hessian) const override {
    Matrix sums = weights.leftCols(once_->outputs);
    for (int k = 1; k < times_; ++k) sums += weights.middleCols(k * sums.cols(), sums.cols());
    once_->add_derivatives(theta, sums, gradient, hessian);
  }

 private:
  struct Copier final : Reader {
    Copier(std::unique_ptr<Reader> source, int width, int times)
        : source(std::move(source)), width(width), times(times) {}

    void read(const Lanes& lanes, Index t, int steps, Packet* out, int stride) override {
      source->read(lanes, t, steps, out, stride);
      for (int s = 0; s < steps; ++s, out += stride)
        for (int k = width; k < times * width; ++k) out[k] = out[k - width];
    }

    std::unique_ptr<Reader> source;
    int width, times;
  };

  std::shared_ptr<const Term> once_;
  int times_;
};

/// The regimes' initial distribution. No row reads the regimes before the first, so they are taken
/// as 0.
class FirstRegime final : public Term {
 public:
  FirstRegime(std::shared_ptr<const Chain> regimes, int states) : regimes_(std::move(regimes)) {
    rows = regimes_->start->rows, outputs = states;
    std::vector<bool> involved(regimes_->parameters);
    for (const JacobianNonzero& derivative : regimes_->start->derivatives)
      involved[derivative.parameter] = true;
    for (int q = 0; q < regimes_->parameters; ++q)
      for (int j = 0; involved[q] && j < regimes_->states; ++j) derivatives.push_back({j, q});
  }

  std::unique_ptr<Reader> reader(const Vector& theta, Quantity quantity) const override {
    const bool with_derivatives = quantity == Quantity::derivatives;
    const Initial initial(*regimes_, theta, 2 * with_derivatives);
    auto table = std::make_unique<Lookup>(Matrix::Zero(rows, width(quantity)));
    for (Index r = 0; r < rows; ++r)
      for (int k = 0; k < (with_derivatives ? std::ssize(derivatives) : regimes_->states); ++k)
        table->numbers(r, k) = with_derivatives ? initial.derivatives(r)(derivatives[k].output,
                                                                         derivatives[k].parameter)
                                                : initial.distribution(r)[k];
    return table;
  }

  void add_derivatives(const Vector& theta, const Matrix& weights, Vector& gradient,
                       Matrix* hessian) const override {
    Initial(*regimes_, theta, hessian ? 2 : 1)
        .add_derivatives(weights.leftCols(regimes_->states).transpose(), gradient, hessian);
  }

 private:
  std::shared_ptr<const Chain> regimes_;
};

}  // namespace

Matrix lagged_values(const Model& regimes, int order) {
  return Matrix::NullaryExpr(regimes.chain->rows(), order + 1,
                             [&](Index t, Index k) { return regimes.emission().datum(k, t); });
}

std::shared_ptr<const Chain> expand(const Model& regimes,
                                    const ParameterIndexMatrix& coefficients) {
  const Chain& regime_chain = *regimes.chain;
  const int n = regime_chain.states, order = coefficients.indices.cols() - 2;
  const int history_count = std::lround(std::pow(n, order));
  std::vector<Entry> entries;
  for (int history = 0; history < history_count; ++history)
    for (const auto [i, j] : regime_chain.entries)
      entries.push_back({history * n + i, (history * n + i) % history_count * n + j});
  auto chain = std::make_shared<Chain>(
      regime_chain.parameters, innovations(lagged_values(regimes, order), coefficients),
      std::make_shared<Repeated>(regime_chain.transition, history_count), std::move(entries),
      std::make_shared<FirstRegime>(regimes.chain, n * history_count), false, regime_chain.offsets);
  // Across a segment boundary the Hessian needs one more direction for each state, which can
  // outweigh the gain from filling the lanes. So can the repair of segments too short for a
  // burn-in.
  const bool is_short = chain->rows() < kLanes * kMinUsefulSegment;
  if (chain->states > (is_short ? 2 : kLanes) * chain->parameters &&
      chain->rows() * chain->states <= kMaxUnsplitSize)
    chain->stored = SegmentPartition(chain->offsets, 0);
  return chain;
}

}  // namespace rootn::hmm
