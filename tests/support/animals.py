"""A table of items to label: a text for a person, and features that tell three kinds apart."""

import numpy as np
import pandas as pd

RNG = np.random.default_rng(0)
KINDS = np.array(["cat", "dog", "fish"])[RNG.integers(3, size=300)]
ITEMS = pd.DataFrame(
    {
        "key": [f"{row:03}" for row in range(300)],
        "text": [f"=item {row}, a {kind}" for row, kind in enumerate(KINDS)],
        "a": RNG.normal(size=300) + 3 * (KINDS == "cat"),
        "b": RNG.normal(size=300) + 3 * (KINDS == "dog"),
    }
)


def label_table(count):
    """The true labels of the first rows."""
    return pd.DataFrame({"key": ITEMS["key"][:count], "animal": KINDS[:count]})
