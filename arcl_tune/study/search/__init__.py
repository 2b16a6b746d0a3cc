"""Which run comes next: proposals, successive halving, and the queues."""
