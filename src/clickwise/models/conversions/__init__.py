"""The chance that a click leads to a sale, and the sale's value, learned from sales that come late."""
