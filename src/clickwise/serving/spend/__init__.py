"""What clicks are charged, the budgets that bound it, and their pace."""
