"""Write the made-up support tickets of this example: python examples/text/generate.py"""

import csv
import random
from pathlib import Path

TOPICS = {
    "billing": (
        ("my invoice", "the receipt", "my refund", "the monthly fee", "the card payment"),
        ("shows the wrong amount", "was charged twice", "costs too much", "lacks the discount"),
    ),
    "delivery": (
        ("my parcel", "the courier", "the shipment", "the box", "the second package"),
        ("never arrived", "went to another street", "is three days late", "is stuck at the depot"),
    ),
    "software": (
        ("the app", "the login page", "the latest update", "the search bar", "the export button"),
        ("crashes on start", "freezes my phone", "gives an error code", "will not load"),
    ),
}
VAGUE = ("is a problem again", "is not what I expected", "needs a look")
OPENINGS = ("Hello,", "Hi team,", "Good morning,", "Sorry to bother you, but", "Once more,")
ENDINGS = ("Please help.", "Thanks!", "Can you check?", "This is urgent.", "Any news?", "")


def ticket(team: str, draw: random.Random) -> str:
    subjects, troubles = TOPICS[team]
    subject, trouble = draw.choice(subjects), draw.choice(troubles)
    # Half of the tickets give the team away in only one of their two parts.
    subject, trouble = draw.choices(
        [(subject, trouble), ("my order", trouble), (subject, draw.choice(VAGUE))], [2, 1, 1]
    )[0]
    return f"{draw.choice(OPENINGS)} {subject} {trouble}. {draw.choice(ENDINGS)}".strip()


def write(name: str, rows: list[list[str]]) -> None:
    with Path(__file__).with_name(name).open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)


def main() -> None:
    draw = random.Random(0)
    teams = draw.choices(list(TOPICS), k=306)
    rows = [[f"T{i:03}", ticket(team, draw), team] for i, team in enumerate(teams)]
    write("tickets.csv", [["id", "text", "team"], *rows[:300]])
    write("new.csv", [["id", "text"], *(row[:2] for row in rows[300:])])


if __name__ == "__main__":
    main()
