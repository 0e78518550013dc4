"""The result of a check as data, and the formats that show it."""
