#include "models/markov/online/online_filter.hpp"

#include "models/markov/chain/extended_exponent.hpp"
#include "models/markov/chain/reader.hpp"

namespace rootn::hmm {

Window::Window(const Term& term, const Vector& theta, Quantity quantity, int spare)
    : stride(term.width(quantity) + spare), reader_(term.reader(theta, quantity)) {
  if (!term.is_constant()) return;
  read(0, 1);
  reader_.reset();
}

void Window::read(Index begin, Index count) {
  if (!reader_) return;
  const Lanes lanes = spread(begin, count);
  steps = lanes.steps;
  packets.resize(steps * stride);
  reader_->read(lanes, 0, steps, packets.data(), stride);
  for (int l = 0, r = 0; l < lanes.count; ++l)
    for (int s = 0; s < lanes.length[l]; ++s) offsets_[r++] = s * stride * kLanes + l;
}

OnlineFilter::OnlineFilter(const Chain& chain, const Term& arrivals)
    : n(chain.states),
      width((chain.parameters + kLanes - 1) / kLanes),
      p(n),
      f(n),
      w(n * width),
      df(n * width),
      score(width),
      chain_(chain),
      arrivals_(arrivals) {}

void OnlineFilter::set_theta(const Vector& theta) {
  theta_ = theta;
  initial_.reset();
  logs_.emplace(*chain_.emission, theta_, Quantity::lifted, 1);
  log_density_derivatives_.emplace(*chain_.emission, theta_, Quantity::derivatives);
  transitions_.emplace(arrivals_, theta_, Quantity::values);
  transition_derivatives_.emplace(arrivals_, theta_, Quantity::derivatives);
}

void OnlineFilter::read(Index begin, Index count) {
  for (auto* window : {&logs_, &log_density_derivatives_, &transitions_, &transition_derivatives_})
    (*window)->read(begin, count);
  densities_ = logs_->packets;
  for (int s = 0; s < logs_->steps; ++s) exponentiate(&densities_[s * (n + 1)], n);
  begin_ = begin;
  sequence_ = std::ranges::lower_bound(chain_.offsets, std::max<Index>(begin, continues)) -
              chain_.offsets.begin();
}

void OnlineFilter::predict(Index r) {
  std::ranges::fill(w, broadcast(0));
  if (begin_ + r == chain_.offsets[sequence_]) {
    if (!initial_) initial_.emplace(chain_, theta_, 2);
    p = Vector::Map(initial_->distribution(sequence_), n);
    for (int j = 0; j < n; ++j)
      Vector::Map(numbers(w, j), chain_.parameters) = initial_->derivatives(sequence_).row(j);
    ++sequence_;
    return;
  }
  const double *P = transitions_->at(r), *dP = transition_derivatives_->at(r);
  const Adjacency& into = chain_.into;
  for (int j = 0; j < n; ++j) {
    double sum = 0;
    for (int e = into.starts[j]; e < into.starts[j + 1]; ++e) {
      const auto [i, entry] = into.links[e];
      const double move = P[entry * kLanes];
      sum += move * f[i];
      for (int k = 0; k < width; ++k) w[j * width + k] += move * df[i * width + k];
    }
    p[j] = sum;
  }
  for (const auto [entry, q] : arrivals_.derivatives) {
    const auto [i, j] = chain_.entries[entry];
    add_to(&w[j * width], q, *dP * f[i]);
    dP += kLanes;
  }
}

bool OnlineFilter::update(Index r) {
  const double* logs = logs_->at(r);
  double* b = numbers(densities_) + (logs - logs_->at(0));
  const auto density = [&] {
    double c = 0;
    for (int j = 0; j < n; ++j) c += b[j * kLanes] * p[j];
    return c;
  };
  double c = density();
  if (c < 1e-100) {  // The state that suits the row best is all but impossible.
    double maximum = -kInfinity;
    for (int j = 0; j < n; ++j) maximum = std::max(maximum, logs[j * kLanes] + std::log(p[j]));
    for (int j = 0; j < n; ++j)
      b[j * kLanes] = std::exp(std::min(logs[j * kLanes] - maximum, 700.0));
    c = density();
  }
  if (!(c > 0)) return false;

  const double scale = 1 / c;
  for (int j = 0; j < n; ++j) {
    const double ratio = b[j * kLanes] * scale;
    f[j] = ratio * p[j];
    for (int k = 0; k < width; ++k) df[j * width + k] = ratio * w[j * width + k];
  }
  const double* derivative = log_density_derivatives_->at(r);
  for (const auto [j, q] : chain_.emission->derivatives)
    add_to(&df[j * width], q, f[j] > 1e-140 ? *derivative * f[j] : 0), derivative += kLanes;
  for (int k = 0; k < width; ++k) {
    Packet sum = df[k];
    for (int j = 1; j < n; ++j) sum += df[j * width + k];
    for (int j = 0; j < n; ++j) df[j * width + k] -= f[j] * sum;
    score[k] = sum;
  }
  return true;
}

}  // namespace rootn::hmm
