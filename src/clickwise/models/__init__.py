"""The stages that turn features into a click probability."""
