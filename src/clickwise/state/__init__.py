"""What features and models remember, and how it is stored."""
