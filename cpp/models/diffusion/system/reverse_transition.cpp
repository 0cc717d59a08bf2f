#include "models/diffusion/system/reverse_transition.hpp"

#include <ranges>

#include "numerics/matrix_exponential.hpp"

namespace rootn::sde {

ReverseTransition::ReverseTransition(const DualMatrix& J, const DualMatrix& Q, double h) {
  const Index m = Q.value.rows();
  double norm = 0;  // the largest sum of a row of |J h|, which the short step brings under 1/4
  for (Index i = 0; i < J.value.rows(); ++i)
    norm = std::max(norm, h * J.value.row(i).cwiseAbs().sum());
  const int doubling_count = norm < 1e100 ? count_squarings(4 * norm) : 0;
  short_step_ = std::ldexp(h, -doubling_count);
  norm = std::min(std::ldexp(norm, -doubling_count), 1.0);

  // Derivatives need two more terms, and a noise that passes through every state 2 m more.
  int term_count = 1;
  for (double size = 1; size > 1e-16; size *= 2 * norm / ++term_count);
  term_count += 2 + 2 * m * (Q.value.diagonal().minCoeff() == 0);

  const DualMatrix identity{Matrix::Identity(m, m)};
  G_ = short_step_ * J, F = identity, S = Q;
  for (int k = term_count; k > 1 && J.value.size(); --k) {  // Horner's rule
    terms_.push_back({F, S});
    F = 1.0 / k * (G_ * F) + identity;
    S = 1.0 / k * add_transpose(G_ * S) + Q;
  }
  DualMatrix P = doubling_count ? G_ * F + identity : identity;
  F = short_step_ * F, S = short_step_ * S;
  for (int k = 0; k < doubling_count; ++k) {
    doublings_.push_back({F, S, P});
    F = P * F + F, S = P * S * P.transpose() + S, P = P * P;
  }
}

std::pair<DualMatrix, DualMatrix> ReverseTransition::pull_back(DualMatrix F_bar,
                                                               DualMatrix S_bar) const {
  const DualMatrix zero{Matrix::Zero(S.value.rows(), S.value.cols())};
  DualMatrix P_bar = zero, G_bar = zero, Q_bar = zero;
  for (const Stage& input : doublings_ | std::views::reverse) {
    const DualMatrix P_transposed = input.P.transpose(), product = S_bar * input.P;
    P_bar = P_bar * P_transposed + P_transposed * P_bar + F_bar * input.F.transpose() +
            2 * (product * input.S);
    F_bar = P_transposed * F_bar + F_bar, S_bar = P_transposed * product + S_bar;
  }
  const DualMatrix G_transposed = G_.transpose();
  F_bar = short_step_ * F_bar, S_bar = short_step_ * S_bar;
  if (!doublings_.empty()) {
    G_bar = 1 / short_step_ * (P_bar * doublings_[0].F.transpose());
    F_bar = G_transposed * P_bar + F_bar;
  }
  for (int k = 2; const Stage& input : terms_ | std::views::reverse) {
    Q_bar = Q_bar + S_bar;
    F_bar = 1.0 / k * F_bar, S_bar = 1.0 / k * S_bar, ++k;
    G_bar = F_bar * input.F.transpose() + 2 * (S_bar * input.S) + G_bar;
    F_bar = G_transposed * F_bar, S_bar = add_transpose(G_transposed * S_bar);
  }
  return {short_step_ * G_bar, Q_bar + S_bar};
}

}  // namespace rootn::sde
