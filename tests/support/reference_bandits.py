"""Hamidi and Bayati's algorithms, transcribed directly, with an explicit inverse in every round."""

import numpy as np


class ReferenceBandit:
    def __init__(self, dimension, ridge=1.0):
        self.V = ridge * np.eye(dimension)
        self.moment = np.zeros(dimension)

    def observe(self, action, reward):
        self.V += np.outer(action, action)
        self.moment += action * reward

    @property
    def estimate(self):
        return np.linalg.inv(self.V) @ self.moment

    def compute_norms(self, arms):
        return np.sqrt(np.sum(arms @ np.linalg.inv(self.V) * arms, axis=1))

    def choose_greedy(self, arms):
        return np.argmax(arms @ self.estimate)

    def choose_oful(self, arms, rho):
        return np.argmax(arms @ self.estimate + rho * self.compute_norms(arms))

    def choose_sieved(self, arms, rho, alpha):
        means = arms @ self.estimate
        U, L = means + rho * self.compute_norms(arms), means - rho * self.compute_norms(arms)
        B = L.max()
        candidates = np.flatnonzero(alpha * (U.max() - B) <= U - B)
        return candidates[np.argmax(means[candidates])]
