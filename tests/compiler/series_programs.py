"""Independent series as their authors spell them: with running positions, resets, or time outermost."""

import numpy as np

HEAD = """data {
int N; int J; int T; array[J] int len; array[J] int start; array[J + 1] int edge;
array[N] int id; array[N] int mixed; array[N] int trial; array[N] int first; array[N] int last;
array[N] int seen; array[N] int choice; array[N] int column;
vector[N] x; vector[N] y; matrix[J, T] Y; array[T] vector[J] Z; array[J, T] int present;
}
parameters { real a; real b; real<lower=0> s; vector[J] r; vector[N] e; }
"""

COUNTERS = {
    "a running position": """int pos = 1;
        for (j in 1:J) { segment(y, pos, len[j]) ~ normal(a + exp(r[j]) * segment(x, pos, len[j]), s); pos += len[j]; }
        target += a * pos;""",
    "a position that is used twice": """int pos = 0;
        for (j in 1:J) { for (t in 1:len[j]) y[pos + t] ~ normal(r[j] * t, s); pos = pos + len[j]; }
        pos = 0;
        for (j in 1:J) { if (r[j] > 0 && len[j] > 0) target += x[pos + 1] * r[j]; pos += len[j]; }""",
    "a counter of missing values": """vector[N] z; int k = 1;
        for (n in 1:N) if (seen[n]) z[n] = y[n]; else { z[n] = e[k]; k += 1; }
        z ~ normal(a, s);""",
    "a counter in a table with holes": """int k = 0;
        for (j in 1:J) for (t in 1:T) if (present[j, t]) { k += 1; Y[j, t] ~ normal(r[j] + a * k, s); }""",
    "starts built in the model": """array[J + 1] int from; from[1] = 1;
        for (j in 1:J) from[j + 1] = from[j] + len[j];
        for (j in 1:J) y[from[j]:from[j + 1] - 1] ~ normal(r[j], s);""",
    "a while over each subject's rows": """int n = 1;
        for (j in 1:J) {
          real h = 0;
          while (n <= N && id[n] == j) { h = sin(b * h + r[j]); y[n] ~ normal(h, s); n += 1; }
        }""",
    "a while over all rows": "int n = 1; while (n <= N) { y[n] ~ normal(a * x[n], s); n += choice[n]; }",
    "a search": """int j = 1;
        for (n in 1:N) { while (edge[j + 1] <= n) j += 1; y[n] ~ normal(r[j], s); }""",
}
DISJOINT = {
    "slices": """vector[N] mu; int pos = 1;
        for (j in 1:J) { mu[pos:pos + len[j] - 1] = a + exp(r[j]) * x[pos:pos + len[j] - 1]; pos += len[j]; }
        y ~ normal(mu, s);""",
    "a counter": """vector[N] mu; int k = 0;
        for (j in 1:J) for (t in 1:len[j]) { k += 1; mu[k] = a + t * log(len[j] * exp(r[j])); }
        y ~ normal(mu, s);""",
    "a recurrence from each start": """vector[N] mu;
        for (j in 1:J) for (t in 1:len[j]) mu[start[j] + t - 1] = t == 1 ? r[j] : sin(b * mu[start[j] + t - 2]) + a;
        y ~ normal(mu, s);""",
    "a vector of each subject's size": """vector[N] mu;
        for (j in 1:J) {
          vector[len[j]] own = exp(r[j] * segment(x, start[j], len[j]));
          mu[start[j]:start[j] + len[j] - 1] = own / sum(own);
        }
        y ~ normal(mu, s);""",
}
RESETS = {
    "a flag": "real h; for (n in 1:N) { if (first[n]) h = r[id[n]]; y[n] ~ normal(h, s); h = sin(b * h + x[n]); }",
    "a new subject": """vector[2] q;
        for (n in 1:N) {
          if (n == 1 || id[n] != id[n - 1]) q = rep_vector(0, 2);
          choice[n] ~ categorical_logit(s * q);
          q[choice[n]] += inv_logit(r[id[n]]) * (y[n] - q[choice[n]]);
        }""",
    "the subject of the last row": """real h = a; int current = 0;
        for (n in 1:N) {
          if (id[n] != current) { current = id[n]; h = b; }
          h = sin(h * x[n] + r[current]);
          target += h;
        }
        target += 3 * h;""",
    "a first series that is not reset": """real h = a;
        for (n in 2:N) { if (id[n] != id[n - 1]) h = 0; h = sin(h + e[n]); y[n] ~ normal(h, s); }""",
    "a reset after the last row": """real h = 0;
        for (n in 1:N) { y[n] ~ normal(h, s); h = sin(b * h + x[n]); if (last[n]) h = 0; }""",
    "a reset from a column of a matrix": """matrix[J, T] from = a * Y; real h = b;
        for (n in 1:N) { h = sin(h + x[n]); y[n] ~ normal(h, s); if (last[n]) h = from[mixed[n], 1]; }""",
    "a conditional expression": """real h = 0;
        for (n in 1:N) { h = trial[n] == 1 ? a : sin(b * h) + x[n]; y[n] ~ normal(h, s); }""",
    "a choice of the earlier state": """real h = 0;
        for (n in 1:N) { h = sin(b * (first[n] ? 0 : h) + x[n]); y[n] ~ normal(h, s); }""",
    "the previous element": """vector[N] h;
        for (n in 1:N) if (trial[n] == 1) h[n] = r[id[n]]; else h[n] = sin(b * h[n - 1]) + x[n];
        y ~ normal(h, s);""",
    "a first element apart": """vector[N] h; if (N > 0) h[1] = a;
        for (n in 2:N) h[n] = id[n] == id[n - 1] ? square(h[n - 1]) / 4 + b : a;
        y ~ normal(h, s);""",
    "a value for each subject": """vector[J] value = r;
        for (n in 1:N) { y[n] ~ normal(value[mixed[n]], s); value[mixed[n]] += b * sin(y[n] - value[mixed[n]]); }
        target += dot_self(value);""",
    "a value for each subject and arm": """matrix[J, 2] q = rep_matrix(0, J, 2);
        for (n in 1:N) {
          choice[n] ~ categorical_logit(s * q[mixed[n]]');
          q[mixed[n], choice[n]] += inv_logit(a) * (y[n] - q[mixed[n], choice[n]]);
        }""",
    "stacked waves": """vector[J * T] h; h[1:J] = r;
        for (n in J + 1:J * T) h[n] = sin(b * h[n - J]) + a;
        to_vector(Y) ~ normal(h, s);""",
}
TIME_OUTERMOST = {
    "a matrix": """matrix[J, T] h; h[:, 1] = r;
        for (t in 2:T) for (j in 1:J) { h[j, t] = sin(b * h[j, t - 1]) + a; Y[j, t] ~ normal(h[j, t], s); }""",
    "two lags": """matrix[T, J] h = rep_matrix(r', T);
        for (t in 3:T) for (j in 1:J) h[t, j] = sin(b * h[t - 1, j]) + a * h[t - 2, j];
        to_vector(Y') ~ normal(to_vector(h), s);""",
    "an array of vectors": """array[T] vector[J] h; h[1] = r;
        for (t in 2:T) { h[t] = sin(b * h[t - 1]) + a; Z[t] ~ normal(h[t], s); }""",
    "one vector": """vector[J] h = r;
        for (t in 1:T) { vector[J] m = a + h; Z[t] ~ normal(m, s); h = sin(b * h) + 0.1 * (Z[t] - m); }""",
    "a first step apart": """array[T] vector[J] h;
        for (t in 1:T) { if (t == 1) h[t] = r; else h[t] = sin(h[t - 1]) * b; Z[t] ~ normal(h[t], s); }""",
}
SPARSE = {
    "the built-in product": "Y[:, 1] ~ normal(a + csr_matrix_times_vector(J, N, x, column, edge, e), s);",
    "a product by hand": """vector[J] m = rep_vector(a, J);
        for (j in 1:J) for (k in edge[j]:edge[j + 1] - 1) m[j] += x[k] * e[column[k]];
        Y[:, 1] ~ normal(m, s);""",
}
MODELS = COUNTERS | DISJOINT | RESETS | TIME_OUTERMOST | SPARSE


def program(body):
    return f"{HEAD} model {{ {body} }}"


def panel(lengths, steps=4):
    rng, lengths = np.random.default_rng(0), np.array(lengths, dtype=int)
    subjects, rows, edges = len(lengths), int(lengths.sum()), np.append(0, np.cumsum(lengths))
    owner = np.repeat(np.arange(subjects), lengths)
    trial = np.arange(rows) - edges[owner] + 1
    return {
        **{"N": rows, "J": subjects, "T": steps, "len": lengths, "start": edges[:-1] + 1, "edge": edges + 1},
        **{"id": owner + 1, "mixed": rng.permutation(owner) + 1, "trial": trial},
        **{"first": 1 * (trial == 1), "last": 1 * (trial == lengths[owner])},
        "seen": rng.integers(0, 2, rows),
        "choice": rng.integers(1, 3, rows),
        "column": rng.integers(1, max(rows, 1) + 1, rows),
        "x": rng.normal(size=rows),
        "y": rng.normal(size=rows),
        "Y": rng.normal(size=(subjects, steps)),
        "Z": rng.normal(size=(steps, subjects)),
        "present": rng.integers(0, 2, (subjects, steps)),
    }
