"""Wide regressions and design formulas, against statsmodels. Each fit starts from a new model."""

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from benchmarks.timing import assert_agreement, compare_speed

import rootn as rn


def measure_long_formula(row_count, column_count):
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(row_count, column_count))
    y = rng.poisson(np.exp(matrix @ rng.normal(0, 0.5 / column_count**0.5, column_count)))
    frame = pd.DataFrame(matrix).add_prefix("z")
    prefixes = (f"b{k}_" for k in range(10**6))  # new names, so that no compiled tape is reused

    def fit():
        prefix = next(prefixes)
        rate = f"exp({' + '.join(f'{prefix}{name}*{name}' for name in frame)})"
        return rn.IID(rn.dist.Poisson(rate), covariates=list(frame)).fit(y, covariates=frame).se

    def fit_peer():
        return sm.Poisson(y, matrix).fit(disp=0).bse

    assert_agreement("standard errors", fit(), fit_peer(), 1e-5)
    task = f"Poisson, {column_count} columns, {row_count:,} rows, first fit"
    return compare_speed(task, fit, {"statsmodels Poisson": fit_peer}, 3)


def measure_factors(row_count):
    rng = np.random.default_rng(0)
    level_counts = {"a": 20, "b": 16, "c": 10}
    frame = pd.DataFrame(
        {k: rng.choice([f"{k}{j}" for j in range(n)], row_count) for k, n in level_counts.items()}
        | {f"x{j}": rng.normal(size=row_count) for j in range(6)}
    )
    terms = "~ " + " + ".join(frame)
    predictor = 0.3 * frame.x0 + 0.3 * (frame.a == "a3") - 0.2 * (frame.b == "b1")
    cases = [
        (rn.dist.Poisson(terms), rng.poisson(np.exp(predictor)), smf.poisson),
        (rn.dist.Binomial(1, terms), (rng.logistic(predictor) > 0) * 1, smf.logit),
        (rn.dist.Normal(terms), rng.normal(predictor), smf.ols),
    ]
    for distribution, y, create_peer in cases:
        table = frame.assign(y=y)

        def fit(distribution=distribution, table=table):
            result = rn.IID(distribution).fit(table.y, covariates=table)
            return result.loglik, result.se

        def fit_peer(create_peer=create_peer, table=table):
            result = create_peer(f"y {terms}", table).fit(disp=0)
            return result.llf, result.bse

        assert_agreement("log-likelihood", fit()[0], fit_peer()[0], 1e-10)
        task = f"{type(distribution).__name__} with factors, 50 columns, {row_count:,} rows"
        yield compare_speed(task, fit, {"statsmodels formula": fit_peer}, 3)


def generate_rows():
    yield measure_long_formula(20_000, 150)
    yield from measure_factors(100_000)
