"""One file per framework: its own arguments to a `Resize`. None of them imports its framework."""
