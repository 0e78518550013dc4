"""Write an operator that the target lacks from operators that it has. `catalogue.py` lists the rules."""
