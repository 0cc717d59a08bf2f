#include "models/markov/autoregression/innovations.hpp"

#include <numbers>

#include "base/parallel.hpp"
#include "models/markov/chain/reader.hpp"

namespace rootn::hmm {
namespace {

class Innovations final : public Term {
 public:
  Innovations(Matrix values, const ParameterIndexMatrix& coefficients)
      : values_(std::move(values)),
        cells_(coefficients),
        n_(cells_.indices.rows()),
        p_(values_.cols() - 1) {
    rows = values_.rows(), outputs = std::lround(std::pow(n_, p_ + 1)),
    cost_per_row = (8 + p_) * outputs;
    for (int state = 0; state < outputs; ++state) {
      State& one = states_.emplace_back();
      for (int k = 0, rest = state; k <= p_; ++k, rest /= n_) one.regimes.push_back(rest % n_);
      const auto use = [&](int regime, int column) {
        const int index = cells_.indices(regime, column);
        if (index < 0 || std::ranges::count(one.uses, index, &Use::index)) return;
        one.uses.push_back({column, index});
        derivatives.push_back({state, index});
      };
      for (int j = 0; j < n_; ++j)
        if (std::ranges::count(one.regimes, j)) use(j, kMean);
      for (int column = kSd; column <= kSd + p_; ++column) use(one.regimes[0], column);
    }
  }

  std::unique_ptr<Reader> reader(const Vector& theta, Quantity quantity) const override {
    return std::make_unique<Block>(*this, theta, quantity == Quantity::derivatives);
  }

  void add_derivatives(const Vector& theta, const Matrix& weights, Vector& gradient,
                       Matrix* hessian) const override {
    Block block(*this, theta, true);
    const Lanes lanes = spread(0, rows);
    Packet w[kBlock];
    for (Index t = 0; t < lanes.steps; t += kBlock) {
      const int steps = lanes.block_at(t);
      check_interrupt();
      block.load(lanes, t, steps);
      for (int state = 0; state < outputs; ++state) {
        gather_weights(weights.col(state).data(), lanes, t, steps, w);
        for (int s = 0; s < steps; ++s) w[s] *= block.observed[s];
        block.add(states_[state], steps, w, gradient, hessian);
      }
    }
  }

 private:
  struct Use {
    int column, index;
  };
  struct State {
    std::vector<int> regimes;  // now, and at each lag
    std::vector<Use> uses;     // its free parameters
  };

  /// With z the standardised innovation, the derivative of l = -z^2/2 - log sd is z u in the
  /// parameter that moves z by -u; for sd, u = z / sd, and the logarithm adds -1 / sd.
  class Block final : public Reader {
   public:
    Block(const Innovations& term, const Vector& theta, bool with_derivatives)
        : term_(term),
          c_(term.cells_.at(theta)),
          constants_(c_.col(kSd).unaryExpr([](double sd) {
            return sd > 0 ? -std::log(sd) - std::log(2 * std::numbers::pi) / 2 : kNaN;
          })),
          with_derivatives_(with_derivatives),
          deviations_(new Packet[(term.p_ + 1) * term.n_ * kBlock]),
          u_(new Packet[(term.n_ + term.p_ + 1) * kBlock]) {}

    void read(const Lanes& lanes, Index t, int steps, Packet* out, int stride) override {
      load(lanes, t, steps);
      for (const State& state : term_.states_) {
        standardize(state, steps);
        const int now = state.regimes[0];
        if (!with_derivatives_) {
          for (int s = 0; s < steps; ++s)
            out[s * stride] = observed[s] * (constants_[now] - 0.5 * z_[s] * z_[s]);
          ++out;
          continue;
        }
        for (const Use& use : state.uses) {
          const Packet* u = direction(state, use, steps, &u_[0]);
          const double extra = use.column == kSd ? 1 / c_(now, kSd) : 0;
          for (int s = 0; s < steps; ++s) out[s * stride] = observed[s] * (z_[s] * u[s] - extra);
          ++out;
        }
      }
    }

    void load(const Lanes& lanes, Index t, int steps) {
      Packet y[kBlock];
      for (int k = 0; k <= term_.p_; ++k) {
        gather(term_.values_.col(k).data(), lanes, t, steps, y);
        for (int s = 0; !k && s < steps; ++s)
          observed[s] = y[s] == y[s] ? broadcast(1) : broadcast(0);
        for (int j = 0; j < term_.n_; ++j)
          for (int s = 0; s < steps; ++s)
            deviation(k, j)[s] = observed[s] > 0 ? y[s] - c_(j, kMean) : broadcast(0);
      }
    }

    /// Adds b'/b and b''/b, weighted by w.
    void add(const State& state, int steps, const Packet* w, Vector& gradient, Matrix* hessian) {
      standardize(state, steps);
      const auto dot = [steps](const Packet* x, const Packet* y) {
        Packet sum = broadcast(0);
        for (int s = 0; s < steps; ++s) sum += x[s] * y[s];
        return simd::reduce_sum(sum);
      };
      Packet wz[kBlock], curvature_weights[kBlock], row[kBlock], mass = broadcast(0),
                                                                 weighted_innovations = mass;
      for (int s = 0; s < steps; ++s)
        wz[s] = w[s] * z_[s], curvature_weights[s] = wz[s] * z_[s] - w[s], mass += w[s],
        weighted_innovations += wz[s];
      const double precision = 1 / c_(state.regimes[0], kSd), visits = simd::reduce_sum(mass);
      const int count = state.uses.size();
      first_derivatives_.resize(count);
      for (int a = 0; a < count; ++a) {
        const Use& use = state.uses[a];
        const Packet* u = direction(state, use, steps, &u_[a * kBlock]);
        first_derivatives_[a] = dot(wz, u);
        gradient[use.index] += first_derivatives_[a] - (use.column == kSd) * visits * precision;
        if (!hessian) continue;
        for (int s = 0; s < steps; ++s) row[s] = curvature_weights[s] * u[s];
        for (int b = 0; b <= a; ++b) {
          const Use& other = state.uses[b];
          double x = dot(row, &u_[b * kBlock]);
          if (other.column == kSd) x -= 2 * precision * first_derivatives_[a];
          if (use.column == kSd) x -= 2 * precision * first_derivatives_[b];
          if (use.column == kSd && a == b) x += 2 * precision * precision * visits;
          if (use.column > kSd && is_mean(other, state.regimes[use.column - kSd]))
            x -= precision * simd::reduce_sum(weighted_innovations);
          (*hessian)(use.index, other.index) += x;
          if (a != b) (*hessian)(other.index, use.index) += x;
        }
      }
    }

    Packet observed[kBlock];

   private:
    bool is_mean(const Use& use, int regime) const {
      return term_.cells_.indices(regime, kMean) == use.index;
    }

    Packet* deviation(int lag, int regime) {
      return &deviations_[(lag * term_.n_ + regime) * kBlock];
    }

    void standardize(const State& state, int steps) {
      const int now = state.regimes[0];
      const double precision = 1 / c_(now, kSd);
      for (int k = 0; k <= term_.p_; ++k) {
        const Packet* d = deviation(k, state.regimes[k]);
        const double factor = precision * (k ? -c_(now, kSd + k) : 1);
        for (int s = 0; s < steps; ++s) z_[s] = k ? z_[s] + factor * d[s] : factor * d[s];
      }
    }

    const Packet* direction(const State& state, const Use& use, int steps, Packet* u) {
      const int now = state.regimes[0], lag = use.column - kSd;
      const double precision = 1 / c_(now, kSd);
      if (use.column == kMean) {
        double factor = is_mean(use, now);
        for (int k = 1; k <= term_.p_; ++k)
          if (is_mean(use, state.regimes[k])) factor -= c_(now, kSd + k);
        std::fill_n(u, steps, broadcast(factor * precision));
      } else {
        const Packet* x = lag ? deviation(lag, state.regimes[lag]) : z_;
        for (int s = 0; s < steps; ++s) u[s] = precision * x[s];
      }
      return u;
    }

    const Innovations& term_;
    const Matrix c_;
    const Vector constants_;
    const bool with_derivatives_;
    std::unique_ptr<Packet[]> deviations_, u_;
    std::vector<double> first_derivatives_;
    Packet z_[kBlock];
  };

  Matrix values_;
  ParameterIndexMatrix cells_;
  int n_, p_;
  std::vector<State> states_;
};

}  // namespace

std::shared_ptr<const Term> innovations(Matrix values, const ParameterIndexMatrix& coefficients) {
  return std::make_shared<Innovations>(std::move(values), coefficients);
}

void autoregress(const Matrix& c, const std::int64_t* regimes, const bool* given, Index rows,
                 double* y) {
  for (Index t = 0; t < rows; ++t) {
    if (given[t]) continue;
    const Index now = regimes[t];
    double deviation = c(now, kSd) * y[t];
    for (Index k = 1; kSd + k < c.cols(); ++k)
      deviation += c(now, kSd + k) * (y[t - k] - c(regimes[t - k], kMean));
    y[t] = c(now, kMean) + deviation;
  }
}

}  // namespace rootn::hmm
