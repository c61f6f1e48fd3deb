"""From rows to events, and from events to the steps that the rules of time allow."""
