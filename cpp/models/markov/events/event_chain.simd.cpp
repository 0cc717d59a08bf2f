#include "models/markov/events/event_chain.hpp"

#include <optional>

#include "base/parallel.hpp"
#include "models/markov/chain/extended_exponent.hpp"
#include "models/markov/chain/reader.hpp"
#include "models/markov/events/spectral_exponential.hpp"

namespace rootn::hmm {
namespace {

constexpr Index kMinSpectralRows = 1000;  // fewer do not repay the decomposition and its check

struct GapReader : Reader {
  GapReader(const EventData& given, const Vector& theta) : event_data(given), at(given, theta) {}

  void load(const Lanes& lanes, Index t, int steps) {
    gather(event_data.marked.data(), lanes, t, steps, x);
    for (int s = 0; s < steps; ++s)
      event[s] = SignedBits(x[s]) < 0 ? broadcast(0) : broadcast(1), x[s] = simd::abs(x[s]);
  }

  const EventData& event_data;
  const ScaledGenerator at;
  Packet x[kBlock], event[kBlock];
};

class Scales final : public Term {
 public:
  explicit Scales(std::shared_ptr<const EventData> event_data)
      : event_data_(std::move(event_data)) {
    rows = event_data_->gaps.lengths.size(), outputs = event_data_->process.states();
  }

  std::unique_ptr<Reader> reader(const Vector& theta, Quantity quantity) const override {
    if (quantity == Quantity::derivatives) return std::make_unique<Lookup>(Matrix());
    return std::make_unique<Block>(*event_data_, theta);
  }
  void add_derivatives(const Vector&, const Matrix&, Vector&, Matrix*) const override {}

 private:
  struct Block final : GapReader {
    using GapReader::GapReader;
    void read(const Lanes& lanes, Index t, int steps, Packet* out, int stride) override {
      load(lanes, t, steps);
      const double log_unit = std::log(at.unit);
      const double decay = at.decay;
      for (int s = 0; s < steps; ++s) x[s] = decay * x[s] + log_unit * event[s];
      for (Index j = at.rates.size(); j--;)
        for (int s = 0; s < steps; ++s) out[s * stride + j] = x[s];
    }
  };

  std::shared_ptr<const EventData> event_data_;
};

template <int N>
class Steps final : public Term {
 public:
  explicit Steps(std::shared_ptr<const EventData> event_data) : event_data_(std::move(event_data)) {
    const int n = event_data_->process.states();
    rows = event_data_->gaps.lengths.size(), outputs = n * n, cost_per_row = 20 * n * n * n;
    for (const int parameter : event_data_->parameters)
      for (int c = 0; c < outputs; ++c) derivatives.push_back({c, parameter});
  }

  std::unique_ptr<Reader> reader(const Vector& theta, Quantity quantity) const override {
    auto block = std::make_unique<Block>(*event_data_, theta, quantity == Quantity::derivatives);
    if (quantity != Quantity::derivatives && rows >= kMinSpectralRows) block->try_spectral_form();
    return block;
  }

  void add_derivatives(const Vector& theta, const Matrix& weights, Vector& gradient,
                       Matrix* hessian) const override {
    Block block(*event_data_, theta, false);
    const int p = event_data_->parameters.size();
    std::vector<Packet> w(outputs * kBlock), sums((p + 1) * p, broadcast(0));
    const Lanes lanes = spread(0, rows);
    for (Index t = 0; t < lanes.steps; t += kBlock) {
      check_interrupt();
      const int steps = lanes.block_at(t);
      block.load(lanes, t, steps);
      for (int c = 0; c < outputs; ++c)
        gather_weights(weights.col(c).data(), lanes, t, steps, &w[c * kBlock]);
      for (int s = 0; s < steps; ++s) block.add(s, &w[s], hessian, sums.data());
    }
    const std::vector<int>& index = event_data_->parameters;
    for (int q = 0; q < p; ++q) {
      gradient[index[q]] += simd::reduce_sum(sums[q]);
      for (int r = 0; hessian && r < p; ++r)
        (*hessian)(index[q], index[r]) +=
            simd::reduce_sum(Packet(sums[(r + 1) * p + q] + sums[(q + 1) * p + r])) / 2;
    }
  }

 private:
  class Block final : public GapReader {
   public:
    Block(const EventData& given, const Vector& theta, bool with_derivatives)
        : GapReader(given, theta),
          with_derivatives_(with_derivatives),
          e_(at.A, given.directions),
          W_(at.A.size()) {}

    void try_spectral_form() {
      if constexpr (N == 3)
        if (!spectral_.emplace(at.A).is_accurate(e_, event_data.longest)) spectral_.reset();
    }

    void read(const Lanes& lanes, Index t, int steps, Packet* out, int stride) override {
      load(lanes, t, steps);
      if constexpr (N == 2)
        if (const TwoStateSpectrum spectrum = *at.two_states; !with_derivatives_) {
          Packet P[4];
          for (int s = 0; s < steps; ++s)
            exponentiate_two_states(spectrum, x[s], P), with_rates(s, P, out + s * stride);
          return;
        }
      if (N == 3 && spectral_) {
        const ThreeStateExponential spectral = *spectral_;
        Packet P[9];
        for (int s = 0; s < steps; ++s)
          spectral.compute_value(x[s], P), with_rates(s, P, out + s * stride);
        return;
      }
      for (int s = 0; s < steps; ++s) {
        Packet* target = out + s * stride;
        if (!with_derivatives_) {
          with_rates(s, e_.compute_value(x[s]), target);
          continue;
        }
        e_.compute_derivatives(x[s]);
        for (int r = 0; const int j : event_data.rate_of) {
          with_rates(s, e_.get_V(r++), target);
          for (int i = 0; j >= 0 && i < n(); ++i)
            target[i * n() + j] += e_.get_P()[i * n() + j] * (event[s] * (1 / at.unit));
          target += n() * n();
        }
      }
    }

    /// Adds the gradient of step s to the first p sums. The rest, made symmetric, are the Hessian.
    void add(int s, const Packet* w, bool second, Packet* sums) {
      for (int i = 0; i < n(); ++i)
        for (int j = 0; j < n(); ++j) W_[j * n() + i] = w[(i * n() + j) * kBlock] * rate(s, j);
      second ? e_.compute_second_derivatives(x[s], W_.data()) : e_.compute_adjoint(x[s], W_.data());
      const int p = event_data.directions.size();
      for (int r = -1; r < (second ? p : 0); ++r, sums += p) {
        const Packet *P = r < 0 ? e_.get_P() : e_.get_V(r), *U = r < 0 ? e_.get_U() : e_.get_Z(r);
        const Packet event_weight = event[s] * ((r < 0 ? 1 : 2) / at.unit);
        for (int q = 0; q < p; ++q) {
          for (const auto [i, j, factor] : event_data.directions[q].entries)
            sums[q] += factor * U[j * n() + i];
          for (int i = 0, j = event_data.rate_of[q]; j >= 0 && i < n(); ++i)
            sums[q] += event_weight * w[(i * n() + j) * kBlock] * P[i * n() + j];
        }
      }
    }

   private:
    int n() const { return N ? N : at.rates.size(); }
    Packet rate(int s, int j) const { return event[s] * at.rates[j] + (1 - event[s]); }

    EIGEN_ALWAYS_INLINE void with_rates(int s, const Packet* P, Packet* out) const {
      for (int j = 0; j < n(); ++j) {
        const Packet factor = rate(s, j);
        for (int i = 0; i < n(); ++i) out[i * n() + j] = P[i * n() + j] * factor;
      }
    }

    const bool with_derivatives_;
    PacketExponential<N> e_;
    std::optional<ThreeStateExponential> spectral_;
    std::vector<Packet> W_;
  };

  std::shared_ptr<const EventData> event_data_;
};

std::shared_ptr<const Term> create_steps(const std::shared_ptr<const EventData>& event_data) {
  const int n = event_data->process.states();
  if (n == 2) return std::make_shared<Steps<2>>(event_data);
  if (n == 3) return std::make_shared<Steps<3>>(event_data);
  return std::make_shared<Steps<0>>(event_data);
}

/// One row of outputs, (outputs, p + 1) times theta and 1.
class Affine final : public Term {
 public:
  explicit Affine(Matrix map) : map_(std::move(map)) {
    outputs = map_.rows();
    for (int k = 0; k < outputs; ++k)
      for (int q = 0; q + 1 < map_.cols(); ++q)
        if (map_(k, q)) derivatives.push_back({k, q});
  }

  std::unique_ptr<Reader> reader(const Vector& theta, Quantity quantity) const override {
    if (quantity != Quantity::derivatives)
      return std::make_unique<Lookup>(evaluate_affine_map(map_, theta));
    Matrix values(1, derivatives.size());
    for (int s = 0; const auto [k, q] : derivatives) values(s++) = map_(k, q);
    return std::make_unique<Lookup>(std::move(values));
  }

  void add_derivatives(const Vector&, const Matrix& weights, Vector& gradient,
                       Matrix*) const override {
    for (const auto [k, q] : derivatives) gradient[q] += weights(0, k) * map_(k, q);
  }

 private:
  Matrix map_;
};

}  // namespace

std::shared_ptr<const Chain> event_chain(const Process& process, Gaps gaps, StepAccuracy accuracy) {
  const int n = process.states();
  const std::vector<Index> offsets{0, gaps.lengths.size()};
  const auto event_data = std::make_shared<const EventData>(process, std::move(gaps));
  std::shared_ptr<const Term> steps = create_steps(event_data);
  const auto create_node_steps = [&](Gaps nodes) {
    return create_steps(std::make_shared<const EventData>(process, std::move(nodes)));
  };
  // The spectral forms for two and three states cost less than exact interpolation.
  if (n > (accuracy == StepAccuracy::exact ? 3 : 2))
    steps = interpolate_steps(steps, event_data->gaps, create_node_steps, accuracy);
  std::vector<Entry> entries;
  for (int c = 0; c < n * n; ++c) entries.push_back({c / n, c % n});
  const bool stationary = !process.initial.size();
  return std::make_shared<Chain>(
      process.parameters, std::make_shared<Scales>(event_data), steps, std::move(entries),
      std::make_shared<Affine>(stationary ? build_generator_map(process) : process.initial),
      stationary, offsets);
}

}  // namespace rootn::hmm
