"""Confidence intervals and exact significance tests for pass rates."""

from math import exp, lgamma, log, log1p, sqrt

SIGNIFICANCE = 0.05
_Z_SCORE_95 = 1.959964


def is_min_pass_met(pass_count: int, total: int, min_pass: float) -> bool:
    return pass_count >= min_pass * total - 1e-9


def compute_wilson_interval(pass_count: float, total: int) -> tuple[float, float]:
    """Return the 95% Wilson score interval of `pass_count / total`."""
    if not total:
        return 0.0, 1.0
    center = pass_count + _Z_SCORE_95**2 / 2
    margin = _Z_SCORE_95 * sqrt(pass_count * (total - pass_count) / total + _Z_SCORE_95**2 / 4)
    return max(0.0, (center - margin) / (total + _Z_SCORE_95**2)), min(
        1.0, (center + margin) / (total + _Z_SCORE_95**2)
    )


def describe_rate(pass_count: int, total: int) -> str:
    low, high = compute_wilson_interval(pass_count, total)
    return f"{pass_count}/{total} = {pass_count / total:.0%} (95% Wilson interval {low:.0%} to {high:.0%})"


def compute_fisher_p_value(pass_count: int, total: int, other_pass_count: int, other_total: int) -> float:
    """Return the two-sided p-value of Fisher's exact test for two independent rates."""
    combined_pass_count = pass_count + other_pass_count
    log_probabilities = {
        count: _compute_log_binomial(total, count)
        + _compute_log_binomial(other_total, combined_pass_count - count)
        - _compute_log_binomial(total + other_total, combined_pass_count)
        for count in range(max(0, combined_pass_count - other_total), min(total, combined_pass_count) + 1)
    }
    return min(
        1.0,
        sum(
            exp(log_probability)
            for log_probability in log_probabilities.values()
            if log_probability <= log_probabilities[pass_count] + 1e-7
        ),
    )


def compute_mcnemar_p_value(only_first: int, only_second: int) -> float:
    """Return the two-sided p-value of McNemar's exact test, from the counts of discordant pairs."""
    discordant_count = only_first + only_second
    tail = range(min(only_first, only_second) + 1)
    return min(
        1.0,
        2
        * sum(
            exp(_compute_log_binomial(discordant_count, count) - discordant_count * log(2)) for count in tail
        ),
    )


def compute_binomial_cdf(count: int, total: int, rate: float) -> float:
    """Return the probability of at most `count` events in `total` trials, each with probability `rate`."""
    if count >= total:
        return 1.0
    probability = 0.0
    for event_count in range(count, -1, -1):
        term = exp(
            _compute_log_binomial(total, event_count)
            + event_count * log(rate)
            + (total - event_count) * log1p(-rate)
        )
        probability += term
        if event_count < total * rate and term <= probability * 1e-17:  # The remaining terms are smaller.
            break
    return min(1.0, probability)


def is_significant_difference(pass_count: int, total: int, other_pass_count: int, other_total: int) -> bool:
    return compute_fisher_p_value(pass_count, total, other_pass_count, other_total) < SIGNIFICANCE


def _compute_log_binomial(total: int, subset_size: int) -> float:
    return lgamma(total + 1) - lgamma(subset_size + 1) - lgamma(total - subset_size + 1)
