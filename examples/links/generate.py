"""Write this folder's files: invented people, who mostly know others of their own club.

python examples/links/generate.py
"""

from pathlib import Path

import numpy as np

CLUBS = ("chess", "choir", "rowing", "drama", "hiking", "cinema", "tennis", "garden")
MEMBERS = 25


def main() -> None:
    random = np.random.default_rng(0)
    people = np.array([f"{club}_{number}" for club in CLUBS for number in range(MEMBERS)])
    club = np.arange(len(people)) // MEMBERS
    chance = np.where(club[:, None] == club, 0.35, 0.003)
    pairs = people[np.argwhere(np.triu(random.random(chance.shape) < chance, 1))]
    folder = Path(__file__).parent
    np.savetxt(folder / "friends.txt", pairs, "%s", header="Who knows whom, one pair to a line")
    asked = [("source", "target"), ("chess_0", "chess_1"), ("chess_0", "rowing_1")]
    np.savetxt(folder / "pairs.csv", asked, "%s", delimiter=",")


if __name__ == "__main__":
    main()
