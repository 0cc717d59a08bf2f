// The ways to draw one step of a path, given the coefficients at its start.
#pragma once

#include <array>
#include <boost/random/splitmix64.hpp>
#include <memory>
#include <vector>

namespace rootn::sde {

/// What a tape of coefficients holds, and how it is turned into a step.
struct Method {
  enum Kind {
    taylor,       // x + sum of the terms
    geometric,    // x exp(sum of the terms)
    linear,       // the coefficients are a, M, J and B of `Transition`
    square_root,  // they are c, kappa and s^2 of dx = (c - kappa x) dt + s sqrt(x) dW
    formula,      // the tape takes the step itself, and they are the states at its end
  };

  /// A coefficient multiplies the iterated integral of two of dt (0), dW_1 (1), ... dW_r (r), or a
  /// single one if `second` is -1. The one of dW_j and dt stands for both orders.
  struct Term {
    int state, first, second;
  };

  Kind kind;
  int states, noises;
  std::vector<Term> terms;
  int uniforms = 0;  // the uniform random numbers that a `formula` takes
};

/// One path's source of steps and of random numbers.
class Stepper {
 public:
  static std::unique_ptr<Stepper> make(const Method& method, std::uint64_t seed, bool antithetic);
  virtual ~Stepper() = default;

  /// Writes the state a time h after x. Unless `smooth`, terms beyond Euler's are not trusted.
  virtual void step(const double* x, const double* coefficients, double h, bool smooth,
                    double* next) = 0;

  double exponential();

 protected:
  double normal();

  boost::random::splitmix64 random_;

 private:
  double sign_ = 1;
};

}  // namespace rootn::sde
