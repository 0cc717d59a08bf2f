// Posteriors that are finite mixtures of normals or of atoms, one unit to a SIMD lane.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

#include "base/parallel.hpp"
#include "models/empirical_bayes/posterior.hpp"
#include "simd/math.hpp"

namespace rootn::eb {
namespace {

using namespace simd;

constexpr double kNormalDensityAtZero = std::numbers::inv_sqrtpi / std::numbers::sqrt2;
constexpr int kRows = 64, kMaxUnsearchedComponents = 32;
constexpr Index kTask = 16 * kRows;

/// Mills' ratio Q(z) / phi(z) for z >= 0, as t times a Chebyshev series in t = 4 / (4 + z).
class Mills {
 public:
  Mills() {
    for (int i = 0; i < kTerms; ++i) {
      const long double angle = std::numbers::pi_v<long double> * (i + 0.5L) / kTerms;
      const double t = (1 + std::cos(angle)) / 2;
      for (int k = 0; k < kTerms; ++k)
        series_[k] += (k ? 2.0 : 1.0) / kTerms * exact(4 / t - 4) / t * std::cos(k * angle);
    }
  }

  EIGEN_ALWAYS_INLINE Packet operator()(Packet z) const {
    const Packet t = 4.0 / (4.0 + z), u = 4.0 * t - 2.0;
    Packet next = broadcast(0), last = next;
    for (int k = kTerms - 1; k > 0; --k) last = std::exchange(next, u * next + (series_[k] - last));
    return t * (0.5 * u * next - last + series_[0]);
  }

 private:
  static constexpr int kTerms = 22;

  static double exact(double z) {
    if (z < 3)
      return std::erfc(z / std::numbers::sqrt2) / 2 * std::exp(z * z / 2) / kNormalDensityAtZero;
    double fraction = z;
    for (int k = 200; k > 0; --k) fraction = z + k / fraction;
    return 1 / fraction;
  }

  double series_[kTerms] = {};
};

const Mills& mills() {
  static const Mills instance;
  return instance;
}

struct Component {
  Packet weight, mean, sd;
  Packet exponent;  // The weight is yet to be multiplied by exp of this.
};
using Components = std::vector<Component>;

/// b if either is NaN.
EIGEN_ALWAYS_INLINE Packet take_larger(Packet a, Packet b) { return a > b ? a : b; }

/// The t at which P(sign lambda <= t) is `tail`, by Newton's method inside Cantelli's bounds.
Packet normal_quantile(const Components& parts, double sign, double tail, Packet mean, Packet sd) {
  const Mills& ratio = mills();
  Packet low = sign * mean - sd / std::sqrt(tail), high = sign * mean + sd;
  const double z = 4.91 * (std::pow(tail, 0.14) - std::pow(1 - tail, 0.14));  // nearly normal
  Packet t = sign * mean + z * sd, done = broadcast(0);
  for (int step = 0; step < 100; ++step) {
    Packet below = broadcast(0), density = below;
    for (const Component& part : parts) {
      if (!simd::reduce_any(simd::is_less(broadcast(1e-13 * tail), part.weight))) continue;
      const Packet weight = part.weight > 1e-13 * tail ? part.weight : broadcast(0);
      const Packet inverse = 1.0 / part.sd, u = (t - sign * part.mean) * inverse;
      const Packet normal_density =
          weight * kNormalDensityAtZero * exp(take_larger(-0.5 * u * u, broadcast(-300)));
      const Packet beyond = normal_density * ratio(simd::abs(u));
      below += u < 0 ? beyond : weight - beyond;
      density += normal_density * inverse;
    }
    const Packet exceeds_tail = simd::is_less(broadcast(tail), below);
    high = simd::select(exceeds_tail, t, high), low = simd::select(exceeds_tail, low, t);
    const Packet move = simd::log(Packet(below / tail)) * below / density, newton = t - move;
    const Packet inside = simd::to_indicator(simd::is_less_equal(low, newton)) *
                          simd::to_indicator(simd::is_less_equal(newton, high));
    const Packet next =
        simd::select(simd::is_less(broadcast(0), inside), newton, 0.5 * (low + high));
    t = simd::select(simd::is_less(broadcast(0), done), t, next);
    done +=
        inside * simd::to_indicator(
                     simd::is_less_equal(simd::abs(Packet(below - tail)), broadcast(1e-6 * tail))) +
        simd::to_indicator(simd::is_less_equal(Packet(high - low), Packet(4e-16 * simd::abs(t))));
    if (!simd::reduce_any(simd::is_equal(done, broadcast(0)))) break;
  }
  return sign * t;
}

/// The first atom at which the mass so far passes `tail`.
template <class Iterator>
Packet atom_quantile(Iterator part, Iterator end, double tail) {
  Packet mass = broadcast(0), atom = part->mean;
  for (; part != end; mass += part++->weight)
    atom = simd::select(simd::is_less_equal(mass, broadcast(tail)), part->mean, atom);
  return atom;
}

class Summarizer {
 public:
  Summarizer(const Summaries& out, bool atoms) : out_(out), atoms_(atoms) {}

  /// Writes rows [row, row + count).
  void operator()(Components& parts, Index row, Index count) const {
    const auto write = [&](double* column, Packet value) {
      if (!column) return;
      if (count >= kLanes) return store(column + row, value);
      for (int i = 0; i < count; ++i) column[row + i] = value[i];
    };
    const Packet zero = broadcast(0);
    Packet max_exponent = broadcast(-kInfinity), total = zero, mean = zero, variance = zero;
    for (const Component& part : parts) max_exponent = take_larger(part.exponent, max_exponent);
    for (Component& part : parts) {
      const Packet drop = part.exponent - max_exponent;  // Underflow would be slow.
      part.weight *= drop < -600 ? zero : exp(take_larger(broadcast(-600), drop));
      total += part.weight;
    }
    const Packet inverse = 1.0 / total;
    for (Component& part : parts) part.weight *= inverse, mean += part.weight * part.mean;
    if (out_.log_marginal) write(out_.log_marginal, max_exponent + simd::log(total));
    write(out_.mean, mean);
    if (out_.sd || out_.lower)
      for (const Component& part : parts)
        variance += part.weight * ((part.mean - mean) * (part.mean - mean) + part.sd * part.sd);
    const Packet sd = sqrt(variance);
    write(out_.sd, sd);

    if (out_.above) {
      const Mills& ratio = mills();
      Packet above = zero, below = zero, excess = zero, shortfall = zero;
      for (const Component& part : parts) {
        const Packet distance = part.mean - out_.threshold;
        Packet crossing = zero, overshoot = zero;  // of the far side of the threshold
        if (!atoms_) {
          const Packet z = -take_larger(-simd::abs(distance) / part.sd, broadcast(-38));
          const Packet normal_density = kNormalDensityAtZero * exp(-0.5 * z * z), m = ratio(z);
          crossing = normal_density * m, overshoot = part.sd * normal_density * (1.0 - z * m);
        }
        above += part.weight * (distance > 0 ? 1.0 - crossing : crossing);
        below += part.weight * (distance > 0 ? crossing : 1.0 - crossing);
        excess += part.weight * (take_larger(distance, zero) + overshoot);
        shortfall += part.weight * (take_larger(-distance, zero) + overshoot);
      }
      write(out_.above, above / (above + below));
      write(out_.below, below / (above + below));
      write(out_.excess, excess);
      write(out_.shortfall, shortfall);
    }
    if (out_.lower && atoms_) {
      write(out_.lower, atom_quantile(parts.begin(), parts.end(), out_.tail));
      write(out_.upper, atom_quantile(parts.rbegin(), parts.rend(), out_.tail));
    } else if (out_.lower) {
      write(out_.lower, normal_quantile(parts, 1, out_.tail, mean, sd));
      write(out_.upper, normal_quantile(parts, -1, out_.tail, mean, sd));
    }
  }

 private:
  const Summaries& out_;
  bool atoms_;
};

/// Up to kLanes values; the last one fills the rest.
Packet load_partial(const double* from, Index count) {
  if (count >= kLanes) return load(from);
  Packet x = broadcast(from[count - 1]);
  for (int i = 0; i < count; ++i) x[i] = from[i];
  return x;
}

}  // namespace

void normal_posterior(const double* x, const double* s, Index rows, const Vector& means,
                      const Vector& sds, const Vector& weights, const Summaries& out) {
  const Index m = means.size();
  const bool atoms = sds.isZero(0);
  const Summarizer summarize(out, atoms);
  // The leading components that share an sd and ascend can be searched.
  const double *first = means.data(), *last = first + 1;
  while (last < first + m && *last > last[-1] && sds[last - first] == sds[0]) ++last;
  parallel_for((rows + kTask - 1) / kTask, 40.0 * rows * m, [&](Index task) {
    check_interrupt();
    Components parts;
    for (Index row = task * kTask; row < std::min(rows, (task + 1) * kTask); row += kLanes) {
      const Packet value = load_partial(x + row, rows - row),
                   error = load_partial(s + row, rows - row);
      const auto add = [&](const double* begin, const double* end) {
        Packet precision = broadcast(0);
        for (const double* mean = begin; mean < end; ++mean) {
          const Index j = mean - first;
          if (mean == begin || sds[j] != sds[j - 1])
            precision = 1.0 / sqrt(error * error + sds[j] * sds[j]);
          const Packet z = (value - *mean) * precision, shrinkage = sds[j] * precision;
          parts.push_back({weights[j] * precision, *mean + sds[j] * shrinkage * z,
                           shrinkage * error, -0.5 * z * z});
        }
      };
      const double *begin = first, *end = last;
      if (last - first > kMaxUnsearchedComponents) {
        // Beyond this radius of each unit's nearest components, weights underflow.
        const double radius = 38 * (simd::reduce_max(error) + sds[0]);
        begin = std::max(first + 1, std::lower_bound(first, last, simd::reduce_min(value))) - 1;
        end = std::min(last - 1, std::lower_bound(first, last, simd::reduce_max(value)));
        begin = std::lower_bound(first, begin, *begin - radius);
        end = std::upper_bound(end, last, *end + radius);
      }
      parts.clear();
      add(begin, end);
      add(last, first + m);
      summarize(parts, row, rows - row);
    }
  });
}

void atom_posterior(const Tape& tape, const Table& table, const Vector& atoms,
                    const Vector& weights, const Summaries& out) {
  const Index rows = table.rows, m = atoms.size();
  const Summarizer summarize(out, true);
  parallel_for((rows + kTask - 1) / kTask, 60.0 * rows * m, [&](Index task) {
    check_interrupt();
    Evaluator evaluator(tape, atoms.data());
    Matrix logs(kRows, m);
    Components parts(m);
    for (Index begin = task * kTask; begin < std::min(rows, (task + 1) * kTask); begin += kRows) {
      const int count = std::min<Index>(kRows, rows - begin);
      for (Index j = 0; j < m; ++j) {
        evaluator.set_inputs(&atoms[j]);
        evaluator.run_block(table.columns.data(), begin, count);
        std::copy_n(evaluator.get_row_output(0), count, &logs(0, j));
      }
      for (int i = 0; i < count; i += kLanes) {
        for (Index j = 0; j < m; ++j) {
          const Packet value = load_partial(&logs(i, j), count - i);
          parts[j] = {broadcast(weights[j]), broadcast(atoms[j]), broadcast(0),
                      take_larger(value, broadcast(-kInfinity))};
        }
        summarize(parts, begin + i, count - i);
      }
    }
  });
}

}  // namespace rootn::eb
