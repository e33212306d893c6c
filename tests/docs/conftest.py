import pytest
from pytorch_lightning import Trainer


@pytest.fixture
def cap_epochs(monkeypatch):
    """A function that cuts every later fit short, whatever its snippet asks for."""
    fit = Trainer.fit

    def cap(epochs):
        def shortened(trainer, *arguments, **options):
            trainer.fit_loop.max_epochs = min(trainer.max_epochs, epochs)
            return fit(trainer, *arguments, **options)

        monkeypatch.setattr(Trainer, "fit", shortened)

    return cap
