"""Write this folder's tables: invented customers, whose plan tends to be their contacts' too.

python examples/customers/generate.py
"""

from pathlib import Path

import numpy as np
import pandas as pd

PLANS = np.array(["basic", "family", "business"])
TOPICS = (
    ("price", "discount", "prepaid", "cheaper"),
    ("children", "sharing", "holiday", "tablet"),
    ("invoice", "roaming", "office", "contract"),
)
SIZE, NEW = 300, 20


def main() -> None:
    random, size = np.random.default_rng(0), SIZE + NEW
    plan = random.integers(3, size=size)
    hint = np.where(random.random((2, size)) < 0.5, plan, random.integers(3, size=(2, size)))
    ids = np.array([f"{number:04}" for number in range(1, size + 1)])
    customers = pd.DataFrame(
        {
            "customer": ids,
            "email": [f"c{number}@example.org" for number in ids],
            "age": pd.array(random.normal(34 + 6 * plan, 9).clip(18).round(), dtype="Int64"),
            "spend": random.lognormal(3 + 0.3 * plan, 0.5).round(2),
            "region": np.array(["north", "south", "city"])[hint[0]],
            "note": [
                "asked about {} and then about {}".format(*random.choice(TOPICS[topic], 2, False))
                for topic in hint[1]
            ],
            "plan": np.where(random.random(size) < 0.8, PLANS[plan], ""),
        }
    )
    customers.loc[random.choice(size, 12, replace=False), "age"] = pd.NA
    chance = np.where(plan[:, None] == plan, 0.045, 0.006)
    first, second = np.triu(random.random((size, size)) < chance, 1).nonzero()
    calls = pd.DataFrame({"from": ids[first], "to": ids[second]})
    calls["weight"] = random.integers(1, 9, size=len(calls))
    tables = {
        "customers": customers[:SIZE],
        "calls": calls[second < SIZE],
        "later_customers": customers.drop(columns="plan"),
        "later_calls": calls,
    }
    for name, table in tables.items():
        table.to_csv(Path(__file__).with_name(f"{name}.csv"), index=False)


if __name__ == "__main__":
    main()
