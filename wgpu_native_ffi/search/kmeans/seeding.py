"""Chooses the first centroids of k-means, its *seeds*, from a sample of the rows.

k-means++ draws each seed with a probability proportional to its squared distance from the earlier seeds. A
pass over the sample after every seed would be slow. So the seeds are drawn in a few large *rounds*, from
distances that are out of date, and rejection sampling restores k-means++'s probabilities exactly.

Plain k-means++ sometimes puts a second seed in a cluster that has one already. The greedy form makes several
trial draws for each seed, and keeps the one that lowers the inertia most. Here it runs on *candidates* that
stand for the sample: somewhat over 2k rows from plain k-means++, each as heavy as the rows nearest to it.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ...compute.engine import Indices, Vectors
from ...compute.metrics import Metric
from ..protocol import Engine, VectorStore
from ..vectors import BLOCK_VALUES

Weights: TypeAlias = NDArray[np.float64]

SAMPLE_ROWS_PER_DRAW = 16  # The sample has this many rows for each seed or candidate that is drawn from it.
MAX_PROPOSALS = 1024  # The most rows that one round proposes. Its cost grows with the square of this.
SPARE_CANDIDATES = 64  # How many candidates the greedy form has beyond 2k
# The most clusters for the greedy form, in which the host holds the distances between all pairs of candidates
MAX_GREEDY_K = 2048

# A row is *missed* if its squared distance from the seeds is this many times that of any row in the sample.
MISSED_FACTOR = 2
# Missed rows deserve a seed if their inertia is at least this share of an average cluster's.
MIN_MISSED_SHARE = 1 / 4


class _Draws(NamedTuple):
    """The rows that k-means++ has drawn, and the total weight of the sample's rows nearest to each."""

    vectors: Vectors
    weights: Weights


class Seeder:
    """Draws k seeds from a sample of a store's rows. It can sample again if the first sample has missed some.

    Each row is sampled with a probability in proportion to its *importance*, which at first is the mean
    of its share of the weight and an equal share. So a few heavy rows cannot crowd out all the others.
    """

    def __init__(
        self,
        engine: Engine,
        store: VectorStore,
        k: int,
        weights: Weights | None,
        is_greedy: bool,
        random: np.random.Generator,
    ) -> None:
        self._engine = engine
        self._store = store
        self.k = k
        self._is_greedy = is_greedy and k <= MAX_GREEDY_K
        self._draw_count = 2 * k + SPARE_CANDIDATES if self._is_greedy else k
        self._random = random
        # Each row's share of the total weight. One number stands for all of them if they are equal.
        self._shares: Weights = np.array(1 / len(store)) if weights is None else weights / weights.sum()
        self._importances = (self._shares + 1 / len(store)) / 2
        self._sample: Indices = np.empty(0, np.intp)

    @property
    def has_sampled_all(self) -> bool:
        return len(self._sample) == len(self._store)

    def draw(self, report: Callable[[int], object]) -> Vectors:
        """Take a new sample, and return k of its rows as seeds. ``report`` gets a count of seeds below k."""
        sample_weights = self._take_sample()
        if self._is_greedy and self._draw_count >= len(self._sample):  # All its rows can be candidates.
            draws = _Draws(self._gather(self._sample), sample_weights)
        else:
            draws = self._draw_in_rounds(sample_weights, report)

        if self._is_greedy:
            return draws.vectors[self._choose_greedily(draws)]
        # With fewer distinct rows than clusters, some seeds are repeated.
        return draws.vectors[np.arange(self.k) % len(draws.vectors)]

    def note_missed_rows(self, squared_distances: Weights) -> bool:
        """Given all rows' distances from the seeds, tell whether the sample has missed rows that deserve one.

        If so, the rows' importances grow with their distances, so that the next sample has such rows.
        """
        is_missed = squared_distances > MISSED_FACTOR * squared_distances[self._sample].max()
        if not is_missed.any():
            return False
        inertias = self._shares * squared_distances
        total = inertias.sum()
        if inertias[is_missed].sum() <= MIN_MISSED_SHARE * total / self.k:
            return False
        self._importances = self._importances + inertias / total
        return True

    def _take_sample(self) -> Weights:
        """Choose the sample's rows. Return their weights, which make up for the rows that are left out."""
        row_count = len(self._store)
        size = max(SAMPLE_ROWS_PER_DRAW * self._draw_count, self._engine.tuning.min_seeding_sample)
        shares = np.broadcast_to(self._shares, row_count)
        if row_count <= 2 * size:
            self._sample = np.arange(row_count)
            return shares

        chances = np.minimum(size * np.broadcast_to(self._importances, row_count), 1)
        if self._shares.ndim:  # However their weights differ, each of the heaviest rows may need a seed.
            chances[np.argpartition(shares, -self.k)[-self.k :]] = 1
        self._sample = np.flatnonzero(self._random.random(row_count) < chances)
        return np.asarray(shares[self._sample] / chances[self._sample])

    def _gather(self, rows: Indices) -> Vectors:
        return np.asarray(self._store.gather(rows), np.float32)

    def _draw_in_rounds(self, weights: Weights, report: Callable[[int], object]) -> _Draws:
        """Run plain k-means++ on the sample. It stops early once every row equals one that has been drawn."""
        squared_distances = np.full(len(weights), np.inf)  # From each row to the nearest that has been drawn
        labels = np.zeros(len(weights), np.intp)  # The number of that drawn row
        rounds = [self._gather(self._sample[_draw_positions(weights, 1, self._random)])]
        drawn = 0
        while True:
            new_distances, new_labels = self._engine.find_nearest(self._store, self._sample, rounds[-1])
            is_nearer = new_distances < squared_distances
            labels[is_nearer] = drawn + new_labels[is_nearer]
            np.minimum(squared_distances, new_distances, out=squared_distances)
            drawn += len(rounds[-1])

            chances = weights * squared_distances
            if drawn == self._draw_count or not chances.any():
                return _Draws(np.concatenate(rounds), np.bincount(labels, weights, drawn).astype(np.float64))
            if len(rounds) > 1:  # The first round is a single row.
                report(drawn * self.k // self._draw_count)
            rounds.append(self._draw_round(chances, squared_distances, self._draw_count - drawn))

    def _draw_round(self, chances: Weights, squared_distances: Weights, max_count: int) -> Vectors:
        """Draw from 1 to ``max_count`` more rows of the sample, without updating its distances.

        A row is proposed by its old distance. It is accepted with the probability that is its true squared
        distance over its old one, where the true one also counts the rows that this round has accepted.
        """
        dim = self._store.dim
        count = min(2 * max_count, MAX_PROPOSALS, len(chances), max(BLOCK_VALUES // dim, 1))
        positions = _draw_positions(chances, count, self._random)
        proposals = self._gather(self._sample[positions])

        # A proposal is rejected if an accepted one lies within its limit.
        between_proposals, factor = self._pairwise_squared_distances(proposals)
        limits = (factor * squared_distances[positions] * self._random.random(count)).astype(np.float32)
        is_within = between_proposals <= limits[:, None]
        np.fill_diagonal(is_within, False)
        is_accepted = np.ones(count, np.bool_)
        for position in np.flatnonzero(is_within.any(axis=1)).tolist():
            is_accepted[position] = not np.count_nonzero(
                is_within[position, :position] & is_accepted[:position]
            )
        return proposals[is_accepted][:max_count]

    def _pairwise_squared_distances(self, vectors: Vectors) -> tuple[Vectors, float]:
        """Return the squared distances times a factor that keeps tiny ones in range, and the factor."""
        _, exponent = math.frexp(max(vectors.max(), -vectors.min()))
        doublings = min(max(-exponent, 0), np.finfo(np.float32).maxexp - 1)
        scaled = vectors * np.float32(2.0**doublings)
        result = np.empty((len(vectors), len(vectors)), np.float32)
        self._engine.scores(scaled, scaled, Metric.SQEUCLIDEAN, result)
        return result, 4.0**doublings

    def _choose_greedily(self, candidates: _Draws) -> list[int]:
        """Run greedy k-means++ on the candidates. Return the positions of the k that it chooses."""
        squared_distances, _ = self._pairwise_squared_distances(candidates.vectors)
        weights = candidates.weights / candidates.weights.sum()  # With a total of 1, no inertia overflows.
        rounded_weights = weights.astype(np.float32)
        # On so few points trials are cheap, so there are twice the usual 2 + ln k.
        trial_count = 4 + int(2 * math.log(self.k))

        chosen = [int(_draw_positions(weights, 1, self._random)[0])]
        to_nearest_seed = squared_distances[chosen[0]]
        for _ in range(self.k - 1):
            trials = _draw_positions(weights * to_nearest_seed, trial_count, self._random)
            to_nearest_after_trial = squared_distances[trials]
            np.minimum(to_nearest_after_trial, to_nearest_seed, out=to_nearest_after_trial)
            best_trial = (to_nearest_after_trial @ rounded_weights).argmin()
            to_nearest_seed = to_nearest_after_trial[best_trial]
            chosen.append(int(trials[best_trial]))
        return chosen


def _draw_positions(chances: Weights, count: int, random: np.random.Generator) -> Indices:
    """Draw ``count`` positions with replacement, with probabilities proportional to ``chances``.

    If all chances are 0, as when there are fewer distinct rows than clusters, every draw is position 0.
    """
    cumulative = chances.cumsum()
    targets = cumulative[-1] * (1 - random.random(count))
    return np.asarray(cumulative.searchsorted(targets))
