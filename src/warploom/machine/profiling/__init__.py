"""What a simulation can record: a timeline, bank conflicts and uncoalesced accesses."""
