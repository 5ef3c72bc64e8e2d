"""Programs over subjects with series of unequal length, in the ways that their authors write them."""

import numpy as np

DATA = """data {
  int J; int N; int T; int I;
  array[J] int count, first, last;
  array[N] int item; vector[N] x, y;
  array[J, T] int arm, asked, seen; matrix[J, T] reward;
}
parameters { real a; real<lower=0> s; vector[J] u; vector[I] beta; vector[T] by_time; }
"""

MODELS = {
    "bandit": """
        for (j in 1:J) {
          vector[3] q = rep_vector(0, 3);
          for (t in 1:count[j]) {
            target += log_softmax(s * q)[arm[j, t]];
            q[arm[j, t]] = q[arm[j, t]] + inv_logit(u[j]) * (reward[j, t] - q[arm[j, t]]);
          }
        }""",
    "two_step": """
        for (j in 1:J) {
          matrix[2, 3] q = rep_matrix(a, 2, 3);
          for (t in 1:T) {
            if (t > count[j]) break;
            if (!seen[j, t] && t % 3 == 0) continue;
            real surprise = reward[j, t] - q[seen[j, t] + 1, arm[j, t]];
            surprise ~ normal(0, s);
            q[seen[j, t] + 1, arm[j, t]] += inv_logit(u[j]) * surprise;
          }
        }""",
    "counts_summed_out": """
        for (j in 1:J) {
          array[count[j] + 1] real terms;
          for (n in 0:count[j])
            terms[n + 1] = poisson_log_lpmf(n + seen[j, 1] | u[j])
                           + binomial_logit_lpmf(seen[j, 1] | n + seen[j, 1], a);
          target += log_sum_exp(terms);
        }""",
    "visits_within_counts": """
        for (j in 1:J) {
          vector[T - seen[j, 1]] terms;
          for (n in 1:T - seen[j, 1]) {
            terms[n] = poisson_log_lpmf(n | u[j]);
            for (t in 1:count[j]) terms[n] += binomial_logit_lpmf(seen[j, t] | n, a + by_time[t]);
          }
          target += log_sum_exp(terms);
        }""",
    "change_point": """
        for (j in 1:J) if (count[j] > 0) {
          vector[count[j]] own = segment(y, first[j], count[j]);
          vector[count[j]] early = cumulative_sum(-square(own - u[j]) / s);
          vector[count[j]] late = cumulative_sum(-square(own - a) / s);
          target += log_sum_exp(early + late[count[j]] - late);
        }""",
    "item_effects": """
        for (j in 1:J) for (t in 1:count[j]) seen[j, t] ~ bernoulli_logit(u[j] - beta[asked[j, t]] + by_time[t]);""",
    "rows_of_a_subject": """
        vector[N] mu = a * x + beta[item];
        for (j in 1:J) y[first[j]:last[j]] ~ normal(mu[first[j]:last[j]] + u[j], s);""",
    "gains_and_losses": """
        for (j in 1:J) {
          real level = u[j];
          for (n in first[j]:last[j]) {
            if (y[n] > level) level += beta[item[n]] * (y[n] - level) / 4;
            else for (t in 1:count[j]) level -= by_time[t] * beta[item[n]] / 20;
            y[n] ~ normal(level, s);
          }
        }""",
    "states_in_a_table": """
        matrix[J, T] state = rep_matrix(0, J, T);
        for (j in 1:J) {
          state[j, 1] = u[j];
          for (t in 2:count[j]) state[j, t] = tanh(a * state[j, t - 1] + reward[j, t]);
        }
        to_vector(reward) ~ normal(to_vector(state), s);""",
    "own_covariance": """
        for (j in 1:J) if (count[j] > 0) {
          matrix[count[j], count[j]] K;
          for (m in 1:count[j]) for (n in 1:count[j])
            K[m, n] = exp(-s * abs(x[first[j] + m - 1] - x[first[j] + n - 1])) + (m == n);
          y[first[j]:last[j]] ~ multi_normal(u[j] + beta[item[first[j]:last[j]]], K);
        }""",
    "own_factor": """
        for (j in 1:J) {
          int n = count[j];
          array[n] real age = to_array_1d(segment(x, first[j], n));
          matrix[n, n] L = cholesky_decompose(add_diag(gp_exp_quad_cov(age, s, exp(a)), 1));
          segment(y, first[j], n) ~ multi_normal_cholesky(rep_vector(u[j], n), L);
        }""",
    "corner_of_a_covariance": """
        matrix[T, T] Sigma = add_diag(by_time * by_time', s);
        for (j in 1:J) if (count[j] > 0)
          segment(y, first[j], count[j]) ~ multi_normal(rep_vector(u[j], count[j]), Sigma[1:count[j], 1:count[j]]);""",
    "observed_only": """
        for (j in 1:J) {
          int n = 0;
          for (t in 1:T) n += seen[j, t];
          vector[n] gap;
          int k = 1;
          for (t in 1:T) if (seen[j, t]) { gap[k] = reward[j, t] - by_time[t] - u[j]; k += 1; }
          target += -log1p(dot_self(gap) / s);
        }""",
    "shared_scratch": """
        real level;
        vector[2] q;
        vector[T] path;
        for (j in 1:J) {
          level = u[j];
          q = [a, s]';
          path[1] = level;
          for (t in 2:count[j]) {
            q[seen[j, t] + 1] *= 0.9;
            level += q[1] * reward[j, t];
            path[t] = sin(path[t - 1] + level * q[2]);
          }
          segment(y, first[j], count[j]) ~ normal(path[1:count[j]], s);
        }""",
    "shared_forward_table": """
        array[T] vector[2] alpha;
        vector[N] mu;
        for (j in 1:J) if (count[j] > 0) {
          for (n in first[j]:first[j] + count[j] - 1) mu[n] = exp(u[j] * x[n]);
          for (t in 1:count[j]) for (k in 1:2) {
            real fit = normal_lpdf(y[first[j] + t - 1] | k * mu[first[j] + t - 1], s);
            if (t == 1) alpha[t, k] = fit;
            else alpha[t, k] = fit + log_sum_exp(alpha[t - 1] + (k == 1 ? [a, 0]' : [0, a]'));
          }
          target += log_sum_exp(alpha[count[j]]);
        }""",
    "all_earlier_visits": """
        for (j in 1:J) {
          vector[count[j]] level;
          for (t in 1:count[j]) {
            real pull = u[j];
            for (m in 1:t - 1) pull = sin(pull + a * level[m]);
            level[t] = pull;
          }
          segment(y, first[j], count[j]) ~ normal(level, s);
        }""",
}


def program(name):
    return f"{DATA}model {{ {MODELS[name]} }}"


def subjects(count, longest=5, seed=0):
    """`count` may also give the length of each series."""
    rng = np.random.default_rng(seed)
    lengths = rng.integers(0, longest + 1, count) if np.ndim(count) == 0 else np.asarray(count)
    rows, last = lengths.sum(), lengths.cumsum()
    table = (len(lengths), max(longest, lengths.max(initial=0)))
    return {
        **dict(zip("JT", table, strict=True)),
        "N": rows,
        "I": 4,
        "count": lengths,
        "first": last - lengths + 1,
        "last": last,
        "item": rng.integers(1, 5, rows),
        "x": rng.normal(size=rows),
        "y": rng.normal(size=rows),
        "arm": rng.integers(1, 4, table),
        "asked": rng.integers(1, 5, table),
        "seen": rng.integers(0, 2, table),
        "reward": rng.normal(size=table),
    }
