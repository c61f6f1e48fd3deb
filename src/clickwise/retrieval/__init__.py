"""From a query to a priced page: selection of ads, relevance filtering and the auction."""
