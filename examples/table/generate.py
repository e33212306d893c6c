"""Write this folder's table: invented flats and their rents, as a German spreadsheet saves it.

python examples/table/generate.py
"""

from pathlib import Path

import numpy as np
import pandas as pd

DISTRICTS = {"harbour": 16.0, "old town": 14.5, "campus": 12.0, "suburb": 9.5}  # rent per m²
SIZE, NEW = 300, 10


def main() -> None:
    random, size = np.random.default_rng(0), SIZE + NEW
    flats = pd.DataFrame(
        {
            "id": [f"F{number}" for number in range(1, size + 1)],
            "area": random.uniform(25, 120, size).round(1),
            "built": random.integers(1950, 2024, size),
            "district": random.choice(list(DISTRICTS), size),
            "balcony": random.choice(["yes", "no"], size),
        }
    )
    rate = flats["district"].map(DISTRICTS) + (flats["built"] - 1990) / 30
    rent = flats["area"] * rate + 40 * (flats["balcony"] == "yes") + random.normal(0, 40, size)
    flats["rent"] = rent.round(2)[:SIZE]
    flats.to_csv(Path(__file__).with_name("flats.csv"), index=False, sep=";", decimal=",")


if __name__ == "__main__":
    main()
