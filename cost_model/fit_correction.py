"""Trains the small network that corrects the formulas' estimates, from seeded random weights."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cost_model import loss
from cost_model.compiled import Predictor
from cost_model.network import Evaluation, Network, neutral_network
from cost_model.optimizer import Optimizer
from cost_model.timings import Floats, Timings

SEED = 0
EPOCHS = 150
SAMPLES_PER_BATCH = 32
LEAST_SPREAD = 0.05  # This keeps the weights of a nearly constant feature small.


class Batch(NamedTuple):
    """Some whole samples. Each array has an entry for each row of `timings`."""

    timings: Timings
    features: Floats
    is_corrected: NDArray[np.bool_]
    log_estimates: Floats
    log_costs: Floats


def fit_correction(predictor: Predictor, epochs: int) -> Network:
    """`predictor` has to have the fitted rates, and the neutral network."""
    random = np.random.default_rng(SEED)
    features = predictor.features()
    is_corrected = np.asarray(features.any(axis=1))
    centre = features[is_corrected].mean(axis=0)
    spread = features[is_corrected].std(axis=0) + LEAST_SPREAD
    everything = Batch(
        timings=predictor.timings,
        features=(features - centre) / spread,
        is_corrected=is_corrected,
        log_estimates=predictor.log_estimates(),
        log_costs=predictor.log_costs(),
    )
    batches = _divide(everything, random)

    network = _random_network(random)
    optimizer = Optimizer(network, steps=epochs * len(batches))
    for _ in range(epochs):
        for number in random.permutation(len(batches)):
            optimizer.step(_gradients(network, batches[number]))
    return _for_raw_features(network, centre, spread)


def _divide(whole: Batch, random: np.random.Generator) -> list[Batch]:
    timings = whole.timings
    rows_by_sample = np.split(np.arange(len(whole.features)), timings.first_rows[1:])
    order = random.permutation(len(timings.samples))
    batches = []
    for numbers in np.array_split(order, max(1, len(order) // SAMPLES_PER_BATCH)):
        rows = np.concatenate([rows_by_sample[number] for number in numbers])
        batch = Batch(
            timings=Timings([timings.samples[number] for number in numbers]),
            features=whole.features[rows],
            is_corrected=whole.is_corrected[rows],
            log_estimates=whole.log_estimates[rows],
            log_costs=whole.log_costs[rows],
        )
        batches.append(batch)
    return batches


def _random_network(random: np.random.Generator) -> Network:
    layers = [
        random.uniform(-1, 1, zeros.shape) / np.sqrt(len(zeros)) for zeros in neutral_network()
    ]
    return Network(*(layer.astype(np.float32) for layer in layers))


def _gradients(network: Network, batch: Batch) -> Network:
    evaluation = Evaluation(network, batch.features)
    log_factors = np.log(evaluation.factors) * batch.is_corrected
    derivatives = loss.derivatives(
        batch.timings,
        log_estimates=batch.log_estimates + log_factors,
        log_costs=batch.log_costs + log_factors,
    )
    return evaluation.gradients(derivatives * batch.is_corrected)


def _for_raw_features(network: Network, centre: Floats, spread: Floats) -> Network:
    """Moves the features' centring and scaling into the first layer, since the C does neither."""
    weights = network.first[:-1] / spread[:, np.newaxis]
    biases = network.first[-1] - centre @ weights
    return network._replace(first=np.vstack([weights, biases]))
