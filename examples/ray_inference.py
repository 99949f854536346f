"""Classify a data set of images with Ray Data.

The layers are made once, and Ray pickles them to its actors. Each actor packs the weights for its
own CPU, and takes as many threads as Ray gave it CPUs.
"""

from typing import Any

import numpy as np
import ray

import ranvier as rv


class Classifier:
    """A convolution, global pooling and a linear layer, on batches of Ray Data."""

    def __init__(self, convolution: rv.Conv2d, head: rv.Linear) -> None:
        self.convolution = convolution
        self.head = head

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        """Return each image's number and scores, and the count of threads that computed them."""
        features = rv.mean(self.convolution(batch["image"]), (2, 3))
        threads = np.full(len(features), rv.get_num_threads())
        return {"id": batch["id"], "scores": self.head(features), "threads": threads}


def load_images(batch: dict[str, Any]) -> dict[str, Any]:
    """Stand in for `ray.data.read_images`."""
    draws = [np.random.default_rng(number).random((3, 32, 32), "f") for number in batch["id"]]
    return {"id": batch["id"], "image": np.stack(draws)}


def main() -> None:
    """Run on two actors, and compare with this process."""
    random = np.random.default_rng(0)
    layers = (
        rv.Conv2d(random.standard_normal((32, 3, 3, 3), np.float32), padding=1, activation="relu"),
        rv.Linear(random.standard_normal((10, 32), np.float32)),
    )
    images = ray.data.range(256, override_num_blocks=8).map_batches(load_images)
    results = images.map_batches(
        Classifier,
        fn_constructor_args=layers,
        batch_size=32,
        num_cpus=1,
        compute=ray.data.ActorPoolStrategy(size=2),
    )
    rows = sorted(results.take_all(), key=lambda row: row["id"])

    expected = Classifier(*layers)(load_images({"id": np.arange(256)}))["scores"]
    np.testing.assert_allclose([row["scores"] for row in rows], expected, atol=1e-4)
    print(f"{len(rows)} images; threads for each actor: {max(row['threads'] for row in rows)}")


if __name__ == "__main__":
    main()
