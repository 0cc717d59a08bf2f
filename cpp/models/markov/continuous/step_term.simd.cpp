#include "models/markov/continuous/step_term.hpp"

#include <map>
#include <optional>

#include "base/parallel.hpp"
#include "models/markov/chain/reader.hpp"
#include "models/markov/continuous/step_matrix.hpp"

namespace rootn::hmm {
namespace {

constexpr Index kStepChunkSize = 4096;  // rows whose derivatives one task sums
constexpr double kTypicalTermCount = 20;

class StepTerm final : public Term {
 public:
  StepTerm(int state_count, std::vector<Edge> edges, std::vector<Entry> entries,
           std::shared_ptr<const Term> rates, StepTable steps, const double* row_codes)
      : n_(state_count),
        edges_(std::move(edges)),
        entries_(std::move(entries)),
        rates_(std::move(rates)),
        steps_(std::move(steps)) {
    rows = steps_.durations.size(), outputs = entries_.size(), codes = row_codes;
    cost_per_row = codes ? outputs
                         : rates_->cost_per_row +
                               2 * kTypicalTermCount * steps_.sources.cols() * (n_ + edges_.size());
    // A rate affects only the rows of the states that lead to its edge.
    std::vector<bool> is_reachable(n_ * n_);
    for (const auto [i, j] : entries_) is_reachable[i * n_ + j] = true;
    std::map<std::pair<int, int>, int> index_by_pair;
    for (int e = 0; e < outputs; ++e)
      for (int s = 0; s < std::ssize(rates_->derivatives); ++s) {
        const auto [rate, parameter] = rates_->derivatives[s];
        const int state = edges_[rate].from;
        if (!is_reachable[entries_[e].from * n_ + state] ||
            !is_reachable[state * n_ + entries_[e].to])
          continue;
        const auto [position, is_new] =
            index_by_pair.try_emplace({e, parameter}, derivatives.size());
        if (is_new) derivatives.push_back({e, parameter});
        products_.push_back({position->second, entries_[e].from * n_ + entries_[e].to, rate, s});
      }
  }

  std::unique_ptr<Reader> reader(const Vector& theta, Quantity quantity) const override {
    return std::make_unique<StepReader>(*this, theta, quantity == Quantity::derivatives);
  }

  void add_derivatives(const Vector& theta, const Matrix& weights, Vector& gradient,
                       Matrix* hessian) const override {
    const Index chunk_count = (rows + kStepChunkSize - 1) / kStepChunkSize;
    const int count = hessian ? rates_->derivatives.size() : 0;
    Matrix rate_weights(rows, edges_.size());
    std::vector<std::vector<double>> curvatures(chunk_count);
    parallel_for(chunk_count, rows * cost_per_row * (2 + 2 * count), [&](Index chunk) {
      const Index begin = chunk * kStepChunkSize;
      curvatures[chunk] = StepReader(*this, theta, hessian)
                              .differentiate(spread(begin, std::min(kStepChunkSize, rows - begin)),
                                             weights, rate_weights);
    });
    for (const std::vector<double>& curvature : curvatures)
      for (int c = 0; c < count * count; ++c) {
        const int a = rates_->derivatives[c / count].parameter,
                  b = rates_->derivatives[c % count].parameter;
        (*hessian)(a, b) += curvature[c], (*hessian)(b, a) += curvature[c];
      }
    rates_->add_derivatives(theta, rates_->condense(std::move(rate_weights)), gradient, hessian);
  }

 private:
  /// One summand of the chain rule: d entry / d rate times a derivative of that rate.
  struct Product {
    int target, entry, rate, rate_derivative;  // `entry` is an index into the whole matrix
  };

  class StepReader final : public Reader {
   public:
    StepReader(const StepTerm& term, const Vector& theta, bool has_derivatives)
        : term_(term),
          theta_(theta),
          edge_count_(term.edges_.size()),
          source_count_(term.steps_.sources.cols()),
          derivative_count_(has_derivatives ? term.rates_->derivatives.size() : 0),
          has_derivatives_(has_derivatives),
          rate_term_(*term.rates_, theta_, Quantity::values),
          rate_reader_(rate_term_.reader()),
          matrix_(term.n_, term.edges_, has_derivatives),
          rates_(kBlock * edge_count_),
          jacobians_(kBlock * derivative_count_),
          sources_(source_count_) {
      if (derivative_count_)
        jacobian_reader_ =
            jacobian_term_.emplace(*term.rates_, theta_, Quantity::derivatives).reader();
    }

    void read(const Lanes& lanes, Index t, int steps, Packet* out, int stride) override {
      load_block(lanes, t, steps);
      for (int s = 0; s < steps; ++s, out += stride) {
        load_step(lanes, t, s);
        matrix_.compute(sources_.data(), source_count_);
        if (!has_derivatives_) {
          for (int e = 0; const auto [i, j] : term_.entries_) out[e++] = *matrix_.get_jet(i, j);
          continue;
        }
        std::fill_n(out, term_.derivatives.size(), broadcast(0));
        const int width = matrix_.get_width();
        const Packet *jets = matrix_.get_jet(0, 0), *J = jacobians_.data() + s * derivative_count_;
        for (const auto [target, entry, rate, derivative] : term_.products_)
          out[target] += jets[entry * width + 1 + rate] * J[derivative];
      }
    }

    /// Writes the derivative of the weighted sum in each row's rates. Returns half of the part of
    /// its Hessian that has no second derivative of a rate, by pairs of the rates' derivatives.
    std::vector<double> differentiate(const Lanes& lanes, const Matrix& weights,
                                      Matrix& rate_weights) {
      const int n = term_.n_, count = derivative_count_, width = matrix_.get_width();
      const std::vector<JacobianNonzero>& nonzeros = term_.rates_->derivatives;
      std::vector<Packet> block(term_.outputs * kBlock), W(n * n), sums(edge_count_ * width),
          gradients(edge_count_ * kBlock), curvature(count * count);
      for (Index t = 0; t < lanes.steps; t += kBlock) {
        check_interrupt();
        const int steps = lanes.block_at(t);
        load_block(lanes, t, steps);
        for (int e = 0; e < term_.outputs; ++e)
          gather_weights(weights.col(e).data(), lanes, t, steps, &block[e * kBlock]);
        for (int s = 0; s < steps; ++s) {
          load_step(lanes, t, s);
          for (int e = 0; const auto [i, j] : term_.entries_)
            W[i * n + j] = block[e++ * kBlock + s];
          matrix_.differentiate(sources_.data(), source_count_, W.data(), sums.data());
          for (int r = 0; r < edge_count_; ++r) gradients[r * kBlock + s] = sums[r * width];
          const Packet* J = jacobians_.data() + s * count;
          for (int a = 0; a < count; ++a)
            for (int b = 0; b < count; ++b)
              curvature[a * count + b] +=
                  J[a] * J[b] * sums[nonzeros[a].output * width + 1 + nonzeros[b].output];
        }
        for (int r = 0; r < edge_count_; ++r)
          scatter(&gradients[r * kBlock], lanes, t, steps, rate_weights.col(r).data());
      }
      std::vector<double> totals;
      for (const Packet& sum : curvature) totals.push_back(simd::reduce_sum(sum));
      return totals;
    }

   private:
    void load_block(const Lanes& lanes, Index t, int steps) {
      rate_reader_->read(lanes, t, steps, rates_.data(), edge_count_);
      if (jacobian_reader_)
        jacobian_reader_->read(lanes, t, steps, jacobians_.data(), derivative_count_);
    }

    void load_step(const Lanes& lanes, Index t, int s) {
      const auto load = [&](const double* column) {
        return make_packet([&](int lane) { return column[lanes.row(t + s, lane)]; });
      };
      const StepTable& table = term_.steps_;
      for (int c = 0; c < source_count_; ++c) sources_[c] = load(table.sources.col(c).data());
      matrix_.set_step(&rates_[s * edge_count_], load(table.durations.data()),
                       load(table.kinds.data()));
    }

    const StepTerm& term_;
    const Vector theta_;
    const int edge_count_, source_count_, derivative_count_;
    const bool has_derivatives_;
    const EvaluatedTerm rate_term_;
    std::optional<EvaluatedTerm> jacobian_term_;
    std::unique_ptr<Reader> rate_reader_, jacobian_reader_;
    StepMatrix matrix_;
    std::vector<Packet> rates_, jacobians_, sources_;
  };

  const int n_;
  const std::vector<Edge> edges_;
  const std::vector<Entry> entries_;
  const std::shared_ptr<const Term> rates_;
  const StepTable steps_;
  std::vector<Product> products_;
};

}  // namespace

std::shared_ptr<Term> create_step_term(int state_count, std::vector<Edge> edges,
                                       std::vector<Entry> entries,
                                       std::shared_ptr<const Term> rates, StepTable steps,
                                       const double* codes) {
  return std::make_shared<StepTerm>(state_count, std::move(edges), std::move(entries),
                                    std::move(rates), std::move(steps), codes);
}

}  // namespace rootn::hmm
