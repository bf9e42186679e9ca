"""The benchmark problems, and the accuracy measure that every solver is held to."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np


@dataclass(frozen=True)
class Workload:
    """AR(rho) Gaussian columns with k standard normal effects and a signal-to-noise ratio of 3."""

    n: int
    m: int
    rho: float
    k: int
    n_r: int
    r_min_ratio: float
    goal: float
    responses: int = 1
    designs: int = 1
    folds: int = 0
    logistic: bool = False  # Whether the response is only its sign, as 0 or 1.
    favourite: str = "adelie"  # The peer to time first, which sets the others' time limit.

    def scaled(self, factor: float) -> "Workload":
        """The same workload with `factor` times the rows and columns."""
        m = max(8, round(self.m * factor))
        return replace(self, n=max(8, round(self.n * factor)), m=m, k=min(self.k, m // 2))


WORKLOADS = {
    "wide": Workload(1_000, 100_000, 0.5, 50, 100, 0.05, goal=5),
    "deep": Workload(1_000, 100_000, 0.5, 50, 100, 0.01, goal=8),
    "correlated": Workload(500, 20_000, 0.95, 30, 100, 0.02, goal=4, favourite="sklearn_lars"),
    "small": Workload(100, 5_000, 0.5, 10, 100, 0.01, goal=2, favourite="sklearn_lars"),
    "tall": Workload(10_000, 5_000, 0.5, 200, 100, 0.01, goal=3, favourite="sklearn_cd"),
    "single": Workload(1_000, 400_000, 0.5, 30, 1, 0.2, goal=2),
    "responses": Workload(1_000, 20_000, 0.5, 20, 20, 0.15, goal=10, responses=64),
    "replicates": Workload(200, 2_000, 0.5, 10, 20, 0.15, goal=2, designs=256, favourite="celer"),
    "cv": Workload(1_000, 50_000, 0.5, 50, 100, 0.05, goal=5, folds=10),
    "logistic": Workload(1_000, 100_000, 0.5, 50, 100, 0.05, goal=2, logistic=True),
}


@dataclass(frozen=True)
class Data:
    """X (designs, n, M), y (problems, n) and r (problems, L). X is centred, and y if real.

    With folds, problem 0 has all rows, and problem f lacks rows f - 1, f - 1 + folds and so on.
    """

    X: np.ndarray
    y: np.ndarray
    r: np.ndarray

    folds: int = 0

    def training(self, problem: int) -> np.ndarray:
        return np.arange(self.y.shape[1]) % self.folds != problem - 1

    def problem(self, number: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """X, y and r, with a fold's columns centred and scaled on its own rows."""
        X, y = self.X[number % len(self.X)], self.y[number]
        if self.folds:
            rows = self.training(number)
            X, y = np.asfortranarray(X[rows]), y[rows] - y[rows].mean()
            X -= X.mean(0)
            X /= X.std(0)
        return X, y, self.r[number]

    def save(self, folder: Path) -> None:
        """Write raw column-major matrices, which both NumPy and R read."""
        self.X.swapaxes(1, 2).tofile(folder / "X")
        self.y.tofile(folder / "y")
        self.r.tofile(folder / "r")
        np.savetxt(folder / "shape", [*self.X.shape, *self.r.shape, self.folds], fmt="%d")

    @classmethod
    def load(cls, folder: Path) -> "Data":
        designs, n, m, problems, n_r, folds = np.loadtxt(folder / "shape", dtype=int)
        return cls(
            np.fromfile(folder / "X").reshape(designs, m, n).swapaxes(1, 2),
            np.fromfile(folder / "y").reshape(problems, n),
            np.fromfile(folder / "r").reshape(problems, n_r),
            int(folds),
        )


def generate(work: Workload, seed: int) -> Data:
    rng = np.random.default_rng(seed)
    columns = rng.standard_normal((work.designs, work.m, work.n))
    for j in range(1, work.m):
        columns[:, j] = work.rho * columns[:, j - 1] + np.sqrt(1 - work.rho**2) * columns[:, j]
    columns -= columns.mean(-1, keepdims=True)
    columns /= np.sqrt(np.einsum("dmn,dmn->dm", columns, columns) / work.n)[..., None]

    ratios = np.geomspace(work.r_min_ratio, 1, work.n_r)[::-1]
    responses, grids = [], []
    for design in columns:
        for _ in range(work.responses):
            signal = rng.standard_normal(work.k) @ design[rng.choice(work.m, work.k, replace=False)]
            y = signal + rng.standard_normal(work.n) * signal.std() / np.sqrt(3)
            y -= y.mean()
            responses.append(y := 1.0 * (y > 0) if work.logistic else y)
            grids.append(ratios * np.abs(design @ y).max() / work.n)
    y, r = (np.array(rows * (1 + work.folds)) for rows in (responses, grids))
    return Data(columns.swapaxes(1, 2), y, r, work.folds)


# Real sets: the default grid of 100 values down to 0.01, and the goal.
REAL = dict.fromkeys(
    ("riboflavin", "gasoline", "penncath"),
    Workload(0, 0, 0, 0, 100, 0.01, goal=2, favourite="sklearn_lars"),
)


def read_real(name: str, folder: Path) -> Data:
    """With missing calls imputed and constant columns dropped, centred and scaled."""
    if name == "penncath":
        import wlasso_jax as wl

        y = np.genfromtxt(folder / name / "penncath_clinical.csv", delimiter=",", names=True)["hdl"]
        X, y = wl.read_plink(folder / name / "penncath_lite").read()[~np.isnan(y)], y[~np.isnan(y)]
    else:
        with np.load(folder / f"{name}.npz") as data:
            X, y = data["X"], data["y"]
    X, y = np.nan_to_num(X - np.nanmean(X, 0)), y - y.mean()
    X = X[:, X.std(0) > 1e-9] / X.std(0)[X.std(0) > 1e-9]
    r = np.abs(y @ X).max() / len(y) * np.geomspace(1, REAL[name].r_min_ratio, REAL[name].n_r)
    return Data(X[None], y[None], r[None])


def is_binary(y: np.ndarray) -> bool:
    return bool(np.isin(y, (0, 1)).all())


def residuals(y: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """Of centred fitted values (L, n) with their best intercepts. A binary y is logistic."""
    if not is_binary(y):
        return y - y.mean() - fitted
    for _ in range(30):
        p = 1 / (1 + np.exp(-fitted))
        fitted = fitted + np.clip((y - p).sum(1) / (p * (1 - p)).sum(1), -1, 1)[:, None]
    return y - p


def violation(data: Data, nonzeros: np.ndarray) -> float:
    """The worst relative KKT violation, given rows of (problem, grid index, column, value)."""
    worst = []
    for problem in range(len(data.y)):
        X, y, r = data.problem(problem)
        _, step, column, value = nonzeros[nonzeros[:, 0] == problem].T
        coef = np.zeros((len(r), X.shape[1]))
        coef[step.astype(int), column.astype(int)] = value
        g = residuals(y, coef @ X.T) @ X / (len(y) * r[:, None])
        worst.append(np.where(coef == 0, np.abs(g) - 1, np.abs(g - np.sign(coef))).max())
    return float(np.max([0, *worst]))
