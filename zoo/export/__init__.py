"""Write a fitted network as a program that plain torch runs."""
