"""What every method and every command rests on."""
