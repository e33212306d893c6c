"""Why a model gave a prediction: the columns, neighbours, atoms and edges that moved it."""
